"""Compiles jaxeval's programs for an NVIDIA H100, on a machine that needs no GPU."""
