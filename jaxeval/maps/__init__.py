"""Pure functions on scenes with maps, for use inside a model or a training step."""
