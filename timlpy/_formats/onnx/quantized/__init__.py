"""Importing a statically quantised model as int8 layers."""
