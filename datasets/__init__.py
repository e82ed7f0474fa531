"""From raw files to Parquet shards and batches."""
