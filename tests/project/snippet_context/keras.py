"""A model that Keras saved."""

from pathlib import Path

from helpers.keras_files import saved

saved("classifier_keras3.keras", Path()).rename("model.keras")
