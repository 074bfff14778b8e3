"""What users call each op with, as distributions for `benchmarks.sweep`."""
