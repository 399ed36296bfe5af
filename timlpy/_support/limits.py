"""Limits on what a network or a model file may describe. All are far above real models."""

MAX_LAYERS = 50_000
MAX_DIMENSION = 2**31 - 1  # TIML_MAX_DIMENSION in csrc/timl.h
MAX_NAME_LENGTH = 4096
