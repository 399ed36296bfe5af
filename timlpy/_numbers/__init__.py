"""Numbers as plain arrays: their formats, their order in memory, and arithmetic with the kernels' bits."""
