"""Scripts that write each benchmark's folds and splits as padded arrays."""
