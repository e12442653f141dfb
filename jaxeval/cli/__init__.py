"""The `jaxeval` command."""
