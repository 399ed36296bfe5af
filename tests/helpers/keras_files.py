"""Keras's files: those that Keras saved, and Sequential models that are written here."""

import io
import json
import os
import zipfile
from pathlib import Path

import h5py

_KEPT = Path(__file__).parents[1] / "formats" / "keras" / "saved" / "models.zip"
SAVED = zipfile.Path(os.environ.get("TIMLPY_KERAS_MODELS", _KEPT))


def saved(name, folder):
    path = folder / name
    path.write_bytes((SAVED / name).read_bytes())
    return path


def layer(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, "trainable": True, **config}}


def sequential(shape, layers):
    start = layer("InputLayer", "x", batch_input_shape=[None, *shape])
    return layer("Sequential", "model", layers=[start, *layers])


def write_h5(folder, shape, layers, weights=None, *, version="2.8.0", model=None, compiled=None, **storage):
    """`weights` has each layer's arrays by their names."""
    path = folder / "model.h5"
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        file.attrs["model_config"] = json.dumps(model or sequential(shape, layers))
        if compiled:
            file.attrs["training_config"] = json.dumps(compiled)
        for name, arrays in (weights or {}).items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = list(arrays)
            for key, values in arrays.items():
                group.create_dataset(key, data=values, **storage)
    return path


def write_keras(
    folder, shape, layers, weights, *, groups=("layers/dense",), method=zipfile.ZIP_STORED, **entry
):
    stored = io.BytesIO()
    with h5py.File(stored, "w") as file:
        for group, arrays in zip(groups, weights.values(), strict=True):
            for index, values in enumerate(arrays.values()):
                file[f"{group}/vars/{index}"] = values
    members = {
        "metadata.json": json.dumps({"keras_version": "3.0.0"}),
        "config.json": json.dumps(sequential(shape, layers) | entry),
        "model.weights.h5": stored.getvalue(),
    }
    return write_zip(folder / "model.keras", members, method)


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def members_of(name):
    with zipfile.ZipFile(io.BytesIO((SAVED / name).read_bytes())) as archive:
        return {member: archive.read(member) for member in archive.namelist()}
