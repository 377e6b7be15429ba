"""Where images' bytes come from."""
