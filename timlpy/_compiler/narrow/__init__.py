"""Leaves dead channels out of a request's layers, before those are lowered."""
