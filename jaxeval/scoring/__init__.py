"""What the evaluation loop needs from a benchmark, and how a protocol of rules provides it."""
