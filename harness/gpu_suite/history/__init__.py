"""The journal, the Parquet store, its frames and regressions."""
