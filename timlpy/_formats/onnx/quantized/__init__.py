"""Importing a statically quantised model as integer layers."""
