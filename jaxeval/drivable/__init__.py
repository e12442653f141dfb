"""Drivable areas as arrays: the data side makes them, and the off-road metric reads them."""
