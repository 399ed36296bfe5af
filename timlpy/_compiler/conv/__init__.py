"""Chooses the kernel, the blocking and the scratch of each convolution."""
