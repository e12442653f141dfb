"""The pedestrian data sets, the user's own tracks and the simulated crowd."""
