"""Stock models on our kernels: swapping, shipping and explaining."""
