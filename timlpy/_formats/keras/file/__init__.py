"""What a Keras file holds: its layers, their weights, and the calls that connect them."""
