"""Whether a layer's call runs on our kernels or on PyTorch's, and why."""
