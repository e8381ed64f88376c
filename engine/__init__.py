"""Sweeps, the judge, running cases, and the Parquet store."""
