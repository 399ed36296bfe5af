"""What all layers have: a C struct, settings, traits and weights. Each kind is in `_kinds`."""
