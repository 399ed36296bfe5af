from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

_Fault: TypeAlias = Literal["setting", "input count", "rank", "groups", "window", "shape", "size"]

def shape_fields(sizes: tuple[int, ...]) -> dict[str, int]: ...
def keyed_hash(key: int, index: int) -> int: ...
def fill_uniform(storage: NDArray[Any], packing: Any, key: int, bound: float, rounded: bool) -> None: ...

class CLayer:
    params: bytes
    sizes: tuple[int, ...]
    row: int
    col: int
    channel: int
    figures: tuple[int, int, int, int]
    def connect(
        self,
        kind: int,
        params: bytes,
        inputs: list[tuple[int, ...]],
        batch: int,
        element_size: int,
        trainable: bool,
        shared: bool,
    ) -> _Fault | None: ...
    def estimate(self, trainable: bool) -> None: ...
