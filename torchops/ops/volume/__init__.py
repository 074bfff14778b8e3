"""The layers that lie between 3D convolutions. Their kernels are for the CPU alone."""
