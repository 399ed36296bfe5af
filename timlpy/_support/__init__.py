"""What any part may use, and which knows nothing of networks: memory, locks, checks, text and archives."""
