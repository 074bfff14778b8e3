"""Benchmarks against PyTorch. Run them with `make bench`."""
