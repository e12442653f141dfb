"""DeMo (Zhang, Song and Zhang, NeurIPS 2024): one model, from the paper's size down to a CPU's."""
