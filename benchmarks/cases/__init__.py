"""One module per area. Each has `cases(settings)`, which yields the rows that the suite times."""
