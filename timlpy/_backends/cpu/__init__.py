"""The back end that replays programs in the C runtime."""
