"""A network at work: its plans, its engine and its locks, and predictions through them."""
