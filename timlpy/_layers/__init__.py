"""The layer classes, which `layers.pyx` includes, and the weights that they store."""
