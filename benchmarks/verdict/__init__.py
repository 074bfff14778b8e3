"""Builds, tests, sanitizes and times the CUDA kernels, in minutes and on a bare machine."""
