"""What a network is made of before it runs: connected layers, options, optimisers and their state."""
