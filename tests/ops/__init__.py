"""Each op against its reference, and what is particular to it."""
