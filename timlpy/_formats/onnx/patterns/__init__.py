"""What a file spells out in several nodes, and is one layer here."""
