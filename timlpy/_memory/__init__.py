"""Lifetimes, offsets and the report."""
