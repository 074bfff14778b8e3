"""Each op in plain PyTorch: its definition, and the oracle of the tests."""
