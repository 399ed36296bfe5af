"""What the tests share: two independent references, comparisons, and networks to try."""
