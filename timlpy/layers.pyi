from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlpy._layers.integers import Quantized
from timlpy._layers.origins import Origins
from timlpy._layers.weights import Parameter, RecurrentState, WeightSpec
from timlpy._numbers.formats import Quantization
from timlpy._numbers.packing import Packing
from timlpy._support.locks import ReadWriteLock

__all__ = [
    "GRU", "LSTM", "Add", "BatchNorm", "Clip", "Concat", "Conv", "ConvTranspose", "Dropout", "FinalState",
    "GroupNorm", "Input", "Layer", "LayerNorm", "Linear", "Maximum", "Multiply", "Nonlinear", "Norm", "Pad",
    "Pooling", "Reshape", "Resize", "Scale", "Slice", "Softmax", "Transpose",
]  # fmt: skip

_Extent: TypeAlias = int | Sequence[int]
_Names: TypeAlias = str | Sequence[str] | None
_Pair: TypeAlias = tuple[int, int]
_Window: TypeAlias = tuple[_Pair, _Pair, _Pair, tuple[int, int, int, int]]

_CLASSES: dict[str, type[Layer]]

def _keyed_hash(key: int, index: int) -> int: ...
def _fill_uniform(storage: NDArray[Any], packing: Packing, key: int, bound: float, rounded: bool) -> None: ...

class _Params:
    def __getattr__(self, name: str) -> Any: ...

class Layer:
    # Typed as a network has them. Before that, either may be None.
    name: str
    inputs: tuple[str, ...]
    trainable: bool
    lr_scale: float
    _kind: ClassVar[str]
    _given_inputs: tuple[str, ...] | None
    _parameters: dict[str, Parameter]
    _waiting: dict[str, NDArray[Any]]
    _lock: ReadWriteLock
    _state: RecurrentState | None
    _origins: Origins | None
    _quantized: Quantized | None
    _widened: str | None
    @property
    def quantization(self) -> Quantization | None: ...
    @property
    def precision(self) -> tuple[str | None, str]: ...
    @property
    def row(self) -> int: ...
    @property
    def col(self) -> int: ...
    @property
    def channel(self) -> int: ...
    @property
    def max_batch_size(self) -> int: ...
    @property
    def forward_memory(self) -> int: ...
    @property
    def backward_memory(self) -> int: ...
    @property
    def params_memory(self) -> int: ...
    @property
    def weight(self) -> NDArray[np.float32]: ...
    @weight.setter
    def weight(self, values: ArrayLike) -> None: ...
    @property
    def bias(self) -> NDArray[np.float32] | None: ...
    @bias.setter
    def bias(self, values: ArrayLike) -> None: ...
    @property
    def _shape(self) -> tuple[int, ...]: ...
    @property
    def _is_live(self) -> bool: ...
    @property
    def _shared(self) -> bool: ...
    def _arguments(self) -> dict[str, Any]: ...
    def _assign(self, key: str, values: object) -> None: ...
    def _detached_copy(self) -> Layer: ...
    def _describe_inputs(self) -> str: ...
    def _weight_specs(self) -> dict[str, WeightSpec]: ...
    def _stored_specs(self) -> dict[str, WeightSpec]: ...
    def _quantize(self, numbers: dict[str, Any] | None) -> None: ...
    def _connect(
        self,
        name: str,
        sources: list[Layer],
        max_batch_size: int,
        element_size: int,
        shared: bool,
        lock: ReadWriteLock,
    ) -> None: ...

class Input(Layer):
    _constants: dict[str, Parameter]
    def __init__(
        self,
        shape: _Extent,
        *,
        crop: _Extent | None = None,
        mirror: bool = False,
        mean: ArrayLike | None = None,
        scale: ArrayLike = 1.0,
        padding: _Extent = 0,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def _raw_shape(self) -> tuple[int, ...]: ...
    @property
    def raw_quantization(self) -> Quantization | None: ...
    @property
    def input_params(self) -> _Params: ...

class Conv(Layer):
    def __init__(
        self,
        channel: int,
        kernel: _Extent,
        *,
        stride: _Extent = 1,
        padding: _Extent | str = 0,
        dilation: _Extent = 1,
        groups: int = 1,
        bias: bool = True,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def _window(self) -> _Window: ...
    @property
    def conv_params(self) -> _Params: ...

class Pooling(Layer):
    def __init__(
        self,
        kernel: _Extent | str,
        *,
        method: str = "max",
        stride: _Extent | None = None,
        padding: _Extent | str = 0,
        ceil: bool = False,
        count_padding: bool = True,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def _window(self) -> _Window: ...
    @property
    def pooling_params(self) -> _Params: ...

class Nonlinear(Layer):
    def __init__(
        self, function: str, *, alpha: float | None = None, name: str | None = None, inputs: _Names = None
    ) -> None: ...
    @property
    def nonlinear_params(self) -> _Params: ...

class Norm(Layer):
    def __init__(
        self,
        size: int = 5,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        region: str = "cross_map",
        scaled: bool = True,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @classmethod
    def from_radius(
        cls,
        radius: int,
        *,
        alpha: float,
        beta: float,
        k: float,
        name: str | None = None,
        inputs: _Names = None,
    ) -> Norm: ...
    @property
    def norm_params(self) -> _Params: ...

class Linear(Layer):
    def __init__(
        self, channel: int, *, bias: bool = True, name: str | None = None, inputs: _Names = None
    ) -> None: ...
    @property
    def linear_params(self) -> _Params: ...

class Dropout(Layer):
    def __init__(
        self, probability: float = 0.5, *, name: str | None = None, inputs: _Names = None
    ) -> None: ...
    @property
    def dropout_params(self) -> _Params: ...

class Softmax(Layer):
    def __init__(self, *, log: bool = False, name: str | None = None, inputs: _Names = None) -> None: ...
    @property
    def softmax_params(self) -> _Params: ...

class BatchNorm(Layer):
    def __init__(
        self, *, eps: float = 1e-5, momentum: float = 0.1, name: str | None = None, inputs: _Names = None
    ) -> None: ...
    @property
    def batch_norm_params(self) -> _Params: ...

class Scale(Layer):
    def __init__(self, *, bias: bool = True, name: str | None = None, inputs: _Names = None) -> None: ...
    @property
    def scale_params(self) -> _Params: ...

class LSTM(Layer):
    def __init__(
        self,
        channel: int,
        *,
        peephole: bool = False,
        cifg: bool = False,
        projection: int | None = None,
        cell_clip: float | None = None,
        projection_clip: float | None = None,
        activation: str = "tanh",
        sequence: bool = False,
        reverse: bool = False,
        stateful: bool = False,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def state(self) -> tuple[NDArray[np.float32], NDArray[np.float32]] | None: ...
    @state.setter
    def state(self, pair: tuple[ArrayLike, ArrayLike] | None) -> None: ...
    def _state_parts(self) -> dict[str, int]: ...
    @property
    def lstm_params(self) -> _Params: ...

class Add(Layer):
    def __init__(self, inputs: Sequence[str], *, name: str | None = None) -> None: ...
    @property
    def add_params(self) -> _Params: ...

class Multiply(Layer):
    def __init__(self, inputs: Sequence[str], *, name: str | None = None) -> None: ...
    @property
    def multiply_params(self) -> _Params: ...

class Concat(Layer):
    def __init__(
        self, inputs: Sequence[str], axis: int | None = None, *, name: str | None = None
    ) -> None: ...
    @property
    def concat_params(self) -> _Params: ...

class Reshape(Layer):
    def __init__(self, shape: _Extent, *, name: str | None = None, inputs: _Names = None) -> None: ...
    @property
    def reshape_params(self) -> _Params: ...

class Transpose(Layer):
    def __init__(self, axes: Sequence[int], *, name: str | None = None, inputs: _Names = None) -> None: ...
    @property
    def transpose_params(self) -> _Params: ...

class ConvTranspose(Layer):
    def __init__(
        self,
        channel: int,
        kernel: _Extent,
        *,
        stride: _Extent = 1,
        padding: _Extent = 0,
        output_padding: _Extent = 0,
        dilation: _Extent = 1,
        groups: int = 1,
        bias: bool = True,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def _window(self) -> _Window: ...
    @property
    def conv_transpose_params(self) -> _Params: ...

class Resize(Layer):
    def __init__(
        self,
        size: _Extent | None = None,
        *,
        scale: float | Sequence[float] | None = None,
        method: str = "nearest",
        coordinates: str | None = None,
        rounding: str | None = None,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def resize_params(self) -> _Params: ...

class Slice(Layer):
    def __init__(
        self,
        start: int | None,
        stop: int | None,
        step: int | None = 1,
        *,
        axis: int = 1,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def slice_params(self) -> _Params: ...

class Pad(Layer):
    def __init__(
        self,
        padding: _Extent,
        *,
        mode: str = "constant",
        value: float = 0,
        axis: int | None = None,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def _sides(self) -> tuple[_Pair, ...]: ...
    @property
    def pad_params(self) -> _Params: ...

class GRU(Layer):
    def __init__(
        self,
        channel: int,
        *,
        sequence: bool = False,
        reverse: bool = False,
        stateful: bool = False,
        reset_after: bool = True,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    def _state_parts(self) -> dict[str, int]: ...
    @property
    def state(self) -> NDArray[np.float32] | None: ...
    @state.setter
    def state(self, output: ArrayLike | None) -> None: ...
    @property
    def gru_params(self) -> _Params: ...

class FinalState(Layer):
    def __init__(self, part: str = "output", *, name: str | None = None, inputs: _Names = None) -> None: ...
    @property
    def final_state_params(self) -> _Params: ...

class LayerNorm(Layer):
    def __init__(self, *, eps: float = 1e-5, name: str | None = None, inputs: _Names = None) -> None: ...
    @property
    def layer_norm_params(self) -> _Params: ...

class GroupNorm(Layer):
    def __init__(
        self, groups: int, *, eps: float = 1e-5, name: str | None = None, inputs: _Names = None
    ) -> None: ...
    @property
    def group_norm_params(self) -> _Params: ...

class Clip(Layer):
    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        *,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def clip_params(self) -> _Params: ...

class Maximum(Layer):
    def __init__(self, inputs: Sequence[str], *, name: str | None = None) -> None: ...
    @property
    def maximum_params(self) -> _Params: ...

class _Past(Layer):
    def __init__(
        self,
        steps: int,
        *,
        warm_up: int = 0,
        mode: str = "constant",
        value: float | None = 0,
        name: str | None = None,
        inputs: _Names = None,
    ) -> None: ...
    @property
    def past_params(self) -> _Params: ...
