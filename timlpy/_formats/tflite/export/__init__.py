"""What the writers of layers build a TFLite graph with, and how that becomes a file."""
