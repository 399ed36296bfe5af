"""Lowers layers to a graph of nodes, which emit their forward and backward ops."""
