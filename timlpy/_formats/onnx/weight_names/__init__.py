"""Which of a file's named tensors each weight came from, and which weights are tied."""
