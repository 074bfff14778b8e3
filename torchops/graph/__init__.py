"""Fuses a 3D network: the work between its convolutions is done inside their own passes."""
