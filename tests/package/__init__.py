"""The package as a whole: its docs, examples, benchmarks and stored files."""
