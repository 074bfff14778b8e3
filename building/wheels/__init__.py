"""Builds the CPU wheels of every platform on one Linux machine, with Zig's Clang."""
