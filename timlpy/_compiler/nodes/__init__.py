"""A node is one layer, or several fused, with its forward and backward ops side by side."""
