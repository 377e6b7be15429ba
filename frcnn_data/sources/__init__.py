"""Where bytes come from: local files, archives, Parquet shards and URLs, all by path."""
