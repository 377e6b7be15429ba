"""Tables with a row a box: CSV and TSV, Parquet, data frames and lists of dicts."""
