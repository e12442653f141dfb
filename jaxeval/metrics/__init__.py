"""Per-agent and per-scene metrics as pure functions of arrays."""
