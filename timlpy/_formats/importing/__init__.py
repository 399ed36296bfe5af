"""What all importers share: steps that become layers, and one driver for graphs of tensors and ops."""
