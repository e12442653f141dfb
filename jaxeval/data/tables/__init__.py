"""The one table reader behind every text format, Parquet, arrays and data frames."""
