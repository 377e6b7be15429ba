"""A batch as other libraries' models want it, and their outputs as we score them."""
