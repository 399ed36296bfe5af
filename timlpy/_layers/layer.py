"""What every layer has: a name, inputs, settings, the struct's sizes, and weights."""

from __future__ import annotations

import copyreg
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from timlpy._layers import integers, structs
from timlpy._layers.c_layer import CLayer
from timlpy._layers.params import _Params, format_setting, same_setting
from timlpy._support.checks import Checker, describe, format_shape
from timlpy._support.limits import MAX_DIMENSION

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from timlpy._layers.origins import Origins
    from timlpy._layers.traits import Traits
    from timlpy._layers.weights import Parameter, RecurrentState, WeightSpec
    from timlpy._numbers.formats import Quantization
    from timlpy._support.locks import ReadWriteLock

Extent = int | Sequence[int]
Names = str | Sequence[str] | None
_Self = TypeVar("_Self", bound="Layer")

VECTOR, SEQUENCE, IMAGE = 1, 2, 3  # a sample's axes
CLASSES: dict[str, type[Layer]] = {}  # ours, by name

_SAMPLE_WORDS = {VECTOR: "a vector of {}", SEQUENCE: "a {} sequence", IMAGE: "a {} image"}
_COUNT_WORDS = {0: "empty", 1: "one name", 2: "one or two names", 3: "one to three names"}


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


class Layer:
    """The base of all layers.

    A layer alone is a description. A `Network` makes live copies, which also have sizes and weights.
    Pickling or copying a live layer gives a description again, with its weights.
    """

    __slots__ = (
        "__weakref__", "_c", "_fields", "_given", "_given_inputs", "_is_half", "_lock", "_lr_scale", "_name",
        "_origins", "_parameters", "_quantized", "_settings", "_shape", "_shared", "_source_shapes",
        "_sources", "_state", "_trainable", "_waiting", "_widened",
    )  # fmt: skip
    __module__ = "timlpy.layers"

    _kind: ClassVar[str]  # as in csrc/timl.h
    _builtin: ClassVar[Any]  # its class, or the one of ours that a user's class extends
    _input_counts: ClassVar[tuple[int, float]] = (1, 1)  # the fewest and the most

    _given: Any  # the checked arguments of its constructor; None until that has succeeded
    _settings: Any  # the same, with defaults resolved
    _fields: dict[str, Any]  # the params struct
    _name: Any
    _given_inputs: tuple[str, ...] | None  # None for "the one before"
    _trainable: bool
    _lr_scale: float
    _waiting: dict[str, NDArray[Any]]  # weights that were assigned outside a network
    _origins: Origins | None  # of an imported layer's weights
    _quantized: integers.Quantized | None  # None for a float layer
    _widened: str | None  # why `quantize` left it float, where it could have been int8

    # Only a live layer has these.
    _c: CLayer
    _sources: tuple[str, ...] | None
    _source_shapes: list[tuple[int, ...]]
    _shape: tuple[int, ...]
    _shared: bool  # whether its weights count in another network's figures
    _is_half: bool
    _parameters: dict[str, Parameter]
    _lock: ReadWriteLock
    _state: RecurrentState | None

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if kind is not None:
            cls._kind, cls._builtin, cls.__module__ = kind, cls, Layer.__module__
            CLASSES[cls.__name__] = cls

    def __new__(cls: type[_Self], *_: Any, **__: Any) -> _Self:
        self = object.__new__(cls)
        self._given = self._name = self._given_inputs = self._sources = None
        self._origins = self._quantized = self._widened = self._state = None
        self._trainable, self._lr_scale, self._shared = True, 1.0, False
        self._parameters, self._waiting = {}, {}
        return self

    def __init__(self) -> None:
        raise TypeError("Layer is only a base class; use Input, Conv, Linear or another of its kinds")

    # What a kind may override

    @property
    def _traits(self) -> Traits:
        raise NotImplementedError

    def _resolved(self) -> Any:
        """The settings, with defaults resolved."""
        return self._given

    def _adapt(self, source: Layer) -> Mapping[str, Any] | None:
        """The fields of the params struct that depend on the first layer that this one is about to read."""
        return None

    def _explain(self, fault: str) -> str:
        """Why the C calculator refused the layer."""
        return f"its settings do not fit its input, {self._describe_inputs()}"

    def _new_state(self) -> RecurrentState | None:
        """What the layer carries from one call to the next."""
        return None

    def _weight_specs(self) -> dict[str, WeightSpec]:
        """A WeightSpec for each state_dict suffix. Outside a network only the keys have meaning."""
        return {}

    def _shown_params(self) -> Mapping[str, Any]:
        """What its `KIND_params` has."""
        return self._arguments()

    # Construction

    def _begin(self, name: object) -> Checker:
        """Starts __init__, and returns the checker for its arguments."""
        if self._given is not None:
            raise TypeError(f"{self._label}: a layer's settings cannot change; make a new layer")
        check = Checker(type(self).__name__)
        return check if name is None else Checker(check.name("name", name))

    def _finish(self, name: object, inputs: object, settings: Any, **fields: Any) -> None:
        """Ends __init__. The params struct takes these `fields`, and else the settings of the same names."""
        check = self._begin(name)
        self._given_inputs = self._checked_inputs(check, inputs)
        self._name = None if name is None else check.owner
        self._fields = structs.unpack(self._kind, structs.pack(self._kind, settings._asdict() | fields))
        self._given = settings
        self._settings = self._resolved()

    def _checked_inputs(self, check: Checker, inputs: object) -> tuple[str, ...] | None:
        fewest, most = self._input_counts
        if inputs is None and fewest <= 1 and most < math.inf:
            return None
        names = () if inputs is None else check.names("inputs", inputs)
        if not fewest <= len(names) <= most:
            expected = f"a list of {fewest} or more names" if most == math.inf else _COUNT_WORDS[int(most)]
            raise ValueError(check.message("inputs", expected, inputs))
        return names

    @property
    def _label(self) -> str:
        return self._name or type(self).__name__

    @property
    def _is_live(self) -> bool:
        return self._sources is not None

    def _require_settings(self) -> None:
        if self._given is None:
            raise TypeError(f"{self._label}: the layer has no settings, because its __init__ has not run")

    def _live(self, field: str) -> CLayer:
        if self._sources is None:
            self._require_settings()
            raise ValueError(
                f"{self._label}: {field} is known only in a network; a Network copies its layers, "
                "so read it from net.layers or net[name]"
            )
        return self._c

    def _require_detached(self, field: str) -> None:
        self._require_settings()
        if self._sources is not None:
            raise AttributeError(f"{self._label}: {field} cannot change in a network")

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments, but for name and inputs, with defaults resolved."""
        self._require_settings()
        return dict(self._settings._asdict())

    def _detached_copy(self: _Self, **changes: Any) -> _Self:
        """A copy that is outside any network, without weights, and with these settings changed."""
        settings, *rest = self._description({})
        twin = Layer.__new__(type(self))
        twin.__setstate__((self._arguments() | changes if changes else settings, *rest))
        return twin

    def _description(self, weights: dict[str, NDArray[Any]]) -> tuple[Any, ...]:
        self._require_settings()
        extras = getattr(self, "__dict__", None)  # a subclass's attributes
        numbers = self._quantized and self._quantized.described()
        first = self._given._asdict(), self._name, self._given_inputs, self._trainable, extras, weights
        return (*first, self._origins, numbers, self._lr_scale, self._widened)

    def __reduce__(self) -> tuple[Any, ...]:
        weights = dict(self._waiting)
        if self._parameters:
            with self._lock.reading():
                weights = {key: parameter.read() for key, parameter in self._parameters.items()}
        return copyreg.__newobj__, (type(self),), self._description(weights)  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        settings, name, inputs, trainable, extras, weights, *later = state
        self._builtin.__init__(self, **settings, name=name, inputs=inputs)
        later += [None, None, 1, None][len(later) :]  # earlier releases stored fewer
        self._origins, numbers, self.lr_scale, self._widened = later
        self._trainable = bool(trainable)
        self._quantize(numbers)
        if extras:
            vars(self).update(extras)
        for key, values in weights.items():
            self._assign(key, values)

    def __repr__(self) -> str:
        import inspect

        if self._given is None:
            return f"<{type(self).__name__} without settings>"
        given = self._given._asdict() | {"inputs": list(self._given_inputs or ()) or None, "name": self._name}
        parts = []
        for index, (key, slot) in enumerate(inspect.signature(self._builtin).parameters.items()):
            if not same_setting(given[key], slot.default):
                is_leading = index == 0 and slot.kind != slot.KEYWORD_ONLY and key != "inputs"
                parts.append(("" if is_leading else f"{key}=") + format_setting(given[key]))
        return f"{type(self).__name__}({', '.join(parts)})"

    def _quantize(self, numbers: dict[str, Any] | None) -> None:
        """Gives a detached layer `Quantized.described` numbers, which freeze it; None makes it float."""
        self._require_detached("quantization")
        self._quantized = None if numbers is None else integers.Quantized.checked(self._label, **numbers)
        self._trainable = self._trainable and numbers is None

    # Joining a network

    def _connect(
        self,
        name: str,
        sources: list[Layer],
        batch: int,
        element_size: int,
        shared: bool,
        lock: ReadWriteLock,
    ) -> None:
        """Makes a detached layer live, reading from the live layers `sources`."""
        self._require_detached("its place")
        self._name, self._shared, self._is_half, self._lock = name, shared, element_size == 2, lock
        params = structs.pack(self._kind, {**self._fields, **((sources and self._adapt(sources[0])) or {})})
        self._c, self._source_shapes = CLayer(), [source._shape for source in sources]
        size = self._quantized.element.nbytes(1) if self._quantized else element_size
        kind = structs.KINDS[self._kind]
        fault = self._c.connect(kind, params, self._source_shapes, batch, size, self._trainable, shared)
        self._sources = tuple(source.name for source in sources)
        self._fields = structs.unpack(self._kind, self._c.params)
        if fault:
            problem = self._explain_size() if fault == "size" else self._explain(fault)
            self._sources = None
            raise ValueError(f"{name}: {problem}")
        self._shape, self._settings = self._c.sizes, self._resolved()
        self._state = self._new_state()

    def _explain_size(self) -> str:
        reading = f"reading {self._describe_inputs()}" if self._sources else "with this shape"
        return (
            f"the layer is too large {reading} at a batch of {self.max_batch_size}; each dimension of its "
            f"maps and weights must be at most {MAX_DIMENSION:,}, and its bytes below 2**63"
        )

    def _describe_inputs(self) -> str:
        """The inputs in words, as in "a 3x8x8 image (from input1)"."""
        words = [
            f"{_SAMPLE_WORDS[len(sizes)].format(format_shape(sizes))} (from {name})"
            for name, sizes in zip(self.inputs[:8], self._source_shapes, strict=False)
        ]
        return " and ".join(words + ["more"] * (len(self.inputs) > 8))

    @property
    def _input_shape(self) -> tuple[int, ...]:
        """That of its first input. Outside a network, it is a stand-in."""
        return self._source_shapes[0] if self._sources else (1, 1, 1)

    @property
    def _input_channels(self) -> int:
        return self._input_shape[0 if len(self._input_shape) == IMAGE else -1]

    # Fields. The first two are typed as a network has them; before that, either may be None.

    @property
    def name(self) -> str:
        """The layer's name. A network names those that have none."""
        return self._name  # type: ignore[no-any-return]

    @name.setter
    def name(self, name: str) -> None:
        self._require_detached("name")
        self._name = None if name is None else Checker(self._label).name("name", name)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the layers that it reads. Outside a network, None stands for the one before."""
        return self._given_inputs if self._sources is None else self._sources  # type: ignore[return-value]

    @inputs.setter
    def inputs(self, inputs: Names) -> None:
        self._require_detached("inputs")
        self._given_inputs = self._checked_inputs(Checker(self._label), inputs)

    @property
    def lr_scale(self) -> float:
        """A factor on the learning rate of this layer's weights."""
        return self._lr_scale

    @lr_scale.setter
    def lr_scale(self, factor: float) -> None:
        self._lr_scale = Checker(self._label).real("lr_scale", factor, 0)

    @property
    def trainable(self) -> bool:
        """Whether training changes the layer. A frozen one has no gradients or optimiser state."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        trainable = Checker(self._label).flag("trainable", trainable)
        if trainable and self._quantized:
            raise ValueError(
                f"{self._label}: an int8 layer cannot train; train the float network, and quantize that"
            )
        self._trainable = trainable
        if self._is_live:
            self._c.estimate(trainable)

    @property
    def quantization(self) -> Quantization | None:
        """In integers, its output's (scale, zero_point): q stands for scale * (q - zero_point). Else None."""
        return self._quantized.output if self._quantized else None

    @property
    def precision(self) -> tuple[str | None, str]:
        """The formats of its weights, or None without any, and of its map, as in ("int8", "int8")."""
        self._live("precision")
        if self._quantized:
            return (
                self._quantized.weight_element.name if self._parameters else None,
                self._quantized.element.name,
            )
        stored = "float16" if self._is_half else "float32"
        if not self._parameters:
            return None, stored
        return next(iter(self._parameters.values())).element.name, stored

    @property
    def row(self) -> int:
        """The output's rows: a sequence's steps, and 1 for a vector."""
        return self._live("row").row

    @property
    def col(self) -> int:
        """The output's columns: 1 for a sequence or a vector."""
        return self._live("col").col

    @property
    def channel(self) -> int:
        """The output's channels, or features."""
        return self._live("channel").channel

    @property
    def max_batch_size(self) -> int:
        """The network's largest training batch."""
        return self._live("max_batch_size").figures[0]

    @property
    def forward_memory(self) -> int:
        """The TI-style estimate, in bytes, for the output of a whole batch."""
        return self._live("forward_memory").figures[1]

    @property
    def backward_memory(self) -> int:
        """The TI-style estimate, in bytes, for the gradients of the output and of the trainable values."""
        return self._live("backward_memory").figures[2]

    @property
    def params_memory(self) -> int:
        """The TI-style estimate, in bytes, for the stored values; 0 where another network owns them."""
        return self._live("params_memory").figures[3]

    # Weights

    def _stored_specs(self) -> dict[str, WeightSpec]:
        """The `_weight_specs`, as an integer layer has them."""
        return integers.integer_specs(self, self._weight_specs()) if self._quantized else self._weight_specs()

    def _lacks(self, key: str) -> str:
        keys = ", ".join(self._stored_specs())
        return f"{self._label}: the layer has no {describe(key)}; it stores {keys or 'nothing'}"

    def _assign(self, key: str, values: object, *, copies: bool = False) -> None:
        """Sets a parameter. Outside a network the array waits for a network to check and copy it."""
        self._require_settings()
        if key not in self._stored_specs():
            raise ValueError(self._lacks(key))
        array = Checker(self._label).array(key, values)
        if not self._is_live:
            self._waiting[key] = array.copy() if copies else array
        elif self._quantized:
            raise ValueError(
                f"{self._label}: an int8 layer's weights cannot change; "
                "change the float network's, and quantize that"
            )
        else:
            with self._lock.writing():
                self._parameters[key].write(array)

    def _read(self, key: str) -> Any:
        self._require_settings()
        if key in self._waiting and not self._quantized:
            return read_only(self._waiting[key].astype(np.float32))
        if key not in self._stored_specs():
            if key in self._given._fields or key in self._weight_specs():  # bias=False, or a folded layer
                return None
            raise AttributeError(self._lacks(key))
        self._live(key)
        with self._lock.reading():
            return read_only(integers.real_values(self, key))

    @property
    def weight(self) -> NDArray[np.float32]:
        """A read-only float32 copy of the weights, in PyTorch's shape. Assign an array to change them."""
        return self._read("weight")  # type: ignore[no-any-return]

    @weight.setter
    def weight(self, values: ArrayLike) -> None:
        self._assign("weight", values, copies=True)  # the caller may go on to change its array

    @property
    def bias(self) -> NDArray[np.float32] | None:
        """A read-only float32 copy of the bias, or None with `bias=False`. Assign an array to change it."""
        return self._read("bias")  # type: ignore[no-any-return]

    @bias.setter
    def bias(self, values: ArrayLike) -> None:
        self._assign("bias", values, copies=True)


def params_property(doc: str = "The settings.") -> Any:
    """A kind's `KIND_params`."""

    def read(layer: Layer) -> _Params:
        layer._require_settings()
        return _Params(f"{layer._kind}_params", dict(layer._shown_params()))

    return property(read, doc=doc)
