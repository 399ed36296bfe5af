"""`quantize(epochs=...)`: trains the integers of a converted network, and keeps all its scales."""
