"""Where the standard data sets are found on disk, and how they are downloaded."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timlpy._support.extras import require


@dataclass(frozen=True)
class Download:
    name: str
    mirrors: tuple[str, ...]
    sha256: dict[str, str]
    debian_package: str | None = None
    installed: Path | None = None

    def advice(self) -> str:
        advice = (
            f"put {', '.join(self.sha256)} from {self.mirrors[0]} in a folder, "
            f"and pass that folder to {self.name}()"
        )
        return f"{advice}, or install Debian's {self.debian_package}" if self.debian_package else advice


IDX_FILES = tuple(
    f"{part}-{content}-ubyte.gz" for part in ("train", "t10k") for content in ("images-idx3", "labels-idx1")
)


def _idx_checksums(*checksums: str) -> dict[str, str]:
    return dict(zip(IDX_FILES, checksums, strict=True))


MNIST = Download(
    "mnist",
    ("https://storage.googleapis.com/cvdf-datasets/mnist/", "https://ossci-datasets.s3.amazonaws.com/mnist/"),
    _idx_checksums(
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
)
FASHION_MNIST = Download(
    "fashion_mnist",
    (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    _idx_checksums(
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    ),
    debian_package="dataset-fashion-mnist",
    installed=Path("/usr/share/datasets/fashion-mnist"),
)
CIFAR10 = Download(
    "cifar10",
    ("https://www.cs.toronto.edu/~kriz/",),
    {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
)


def obtain(
    source: Download, path: str | os.PathLike[str] | None, find: Callable[[Path], list[Path] | None]
) -> list[Path]:
    """The files that `find` sees in the given folder, or else the system's or the cache; or a download."""
    if path is not None:
        folder = Path(path).expanduser()
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder} is not a folder; {source.advice()}")
    elif source.installed and (files := find(source.installed)):
        return files
    else:
        folder = Path(_pooch(source).os_cache("timlpy")) / source.name
    return find(folder) or [_download(source, name, folder) for name in source.sha256]


def _pooch(source: Download) -> Any:
    try:
        return require("pooch", "datasets")
    except ImportError as error:
        raise ImportError(f"{error}; or {source.advice()}") from error


def _download(source: Download, name: str, folder: Path) -> Path:
    pooch, target = _pooch(source), folder / name
    if target.exists():  # pooch would replace a file of the user's whose checksum differs
        return target
    for mirror in source.mirrors:
        try:
            progress = sys.stderr is not None and sys.stderr.isatty()
            pooch.retrieve(mirror + name, f"sha256:{source.sha256[name]}", name, folder, progressbar=progress)
            return target
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
            failure = error
    reason = "its checksum is wrong" if type(failure) is ValueError else type(failure).__name__
    raise OSError(
        f"{name} is not in {folder}, and could not be downloaded ({reason}); {source.advice()}"
    ) from failure
