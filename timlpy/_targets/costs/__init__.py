"""Forecasts an exported file's cycles and flash, with no compiler. docs/forecast.md has the method."""
