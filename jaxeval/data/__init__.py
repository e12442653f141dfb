"""The host side: readers, windows, padding, the store and submission files. NumPy only."""
