"""Fits the costs by which timlpy forecasts cycles and flash. benchmarks/README.md has the method."""
