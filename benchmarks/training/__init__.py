"""What `benchmarks.train` is made of: the data of each kind, the schedule, the loop and its checkpoints."""
