"""Writes ops: the builder that collects them, and the emitters of copies, sums and tables."""
