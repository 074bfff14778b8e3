"""One module per op family: its public functions, its Functions and its fake kernels."""
