"""Generated Argoverse 2 files, and the av2 package as a peer."""
