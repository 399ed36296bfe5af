"""The trained network that gets a new head."""

import timlpy

old = timlpy.models.lenet(seed=0)
