"""Questions about a network that change nothing: its memory, forecast or measured, and its time."""
