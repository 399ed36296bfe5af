"""Opens either kind of file: HDF5 with the description in it, or a zip archive of the two."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable
from typing import Any

from timlpy._formats.importing.allowance import Allowance, Array
from timlpy._formats.importing.conversion import MALFORMED
from timlpy._formats.keras.file.calls import Graph
from timlpy._formats.keras.file.hdf5 import Hdf5File
from timlpy._formats.keras.file.layers import LayerTree, Version, plain_value
from timlpy._formats.keras.file.weights import bind_by_class, bind_by_name
from timlpy._formats.limits import MAX_DESCRIPTION_BYTES
from timlpy._formats.messages import plain
from timlpy._support.archives import Archive
from timlpy._support.mapped import Spool
from timlpy.errors import FormatError

_WEIGHTS = "model.weights.h5"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Model(Allowance):
    """The contents tell the kind, as Keras before 2.12 wrote HDF5 under any suffix."""

    version: Version
    graph: Graph

    def __init__(self, path: str, spool: Spool) -> None:
        super().__init__(os.path.getsize(path), spool)
        self.backend = ""
        self.compiled: Any = None  # the arguments of `compile`
        self._given: set[tuple[int, int]] = set()
        with open(path, "rb") as file:
            start = file.read(len(_HDF5_SIGNATURE))
            try:
                if start.startswith(b"PK"):
                    self._read_archive(Archive(file, "the archive"))
                elif start == _HDF5_SIGNATURE:
                    self._read_hdf5(Hdf5File(file, self._stored))
                else:
                    raise FormatError("found neither a zip archive nor HDF5; expected a Keras model")
            except FormatError:
                raise
            except (AttributeError, *MALFORMED) as error:
                raise FormatError(f"the model's description is damaged ({plain(repr(error), 200)})") from None

    def count_copies(self, weights: Iterable[Array]) -> None:
        """Each further call of a shared layer holds its weights again."""
        for values in weights:
            place = values.ctypes.data, values.size
            if place in self._given:
                self.spend(values.shape)
            self._given.add(place)

    def _read_hdf5(self, file: Hdf5File) -> None:
        attributes = file.groups[""]
        if "model_config" not in attributes:
            raise FormatError(
                "it has no model_config, which describes the layers, so it holds weights at most; in Keras, "
                "build the model, call load_weights, and save it whole with model.save"
            )
        self.backend = "".join(attributes.get("backend", ()))
        tree = self._describe("".join(attributes["model_config"]), attributes["keras_version"][0])
        self.compiled = _parsed("".join(attributes.get("training_config", ["null"])))
        bind_by_name(tree.model, file, self.version)

    def _read_archive(self, archive: Archive) -> None:
        if "config.json" not in archive.sizes:
            raise FormatError("found a zip archive without config.json; expected a Keras model")
        metadata = json.loads(archive.read("metadata.json", MAX_DESCRIPTION_BYTES))
        text = archive.read("config.json", MAX_DESCRIPTION_BYTES).decode()
        tree = self._describe(text, metadata["keras_version"])
        self.compiled = tree.model.entry.get("compile_config")
        with tempfile.TemporaryFile() as file:
            archive.copy(_WEIGHTS, file)
            bind_by_class(tree.model, Hdf5File(file, self._stored))

    def _describe(self, text: str, version: Any) -> LayerTree:
        self.version = Version.of(version)
        tree = LayerTree(_parsed(text))
        self.graph = Graph(tree.model, self.version)
        return tree


def _parsed(text: str) -> Any:
    if len(text) > MAX_DESCRIPTION_BYTES:
        raise FormatError(
            f"its description has {len(text):,} characters; the limit is {MAX_DESCRIPTION_BYTES:,}"
        )
    return json.loads(text, object_hook=plain_value)
