"""Data for `fit` and `evaluate`: arrays of samples, targets and weights, or a stream of those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.protocol import Feed
from timlpy._session.samples import Arrays, Inputs
from timlpy._support.checks import describe
from timlpy._support.labels import named_labels
from timlpy._training.classes import ClassNames
from timlpy._training.targets import ByLoss, Outputs


class Batch(NamedTuple):
    """`size` rows of checked arrays, which are not copied."""

    x: Arrays
    y: ByLoss
    rows: slice | NDArray[np.unsignedinteger[Any]]
    size: int
    weights: ByLoss = ()  # of the samples

    def part(self, start: int, stop: int) -> Batch:
        """A run of the batch's samples."""
        rows = self.rows
        rows = slice(rows.start + start, rows.start + stop) if isinstance(rows, slice) else rows[start:stop]
        return Batch(self.x, self.y, rows, stop - start, self.weights)

    def feed(self) -> Feed:
        rows = self.rows
        if isinstance(rows, slice):
            weights = self.weights and _cut(self.weights, rows)
            return Feed([x[rows] for x in self.x], _cut(self.y, rows), self.size, None, weights)
        return Feed(self.x, self.y, self.size, rows.astype(np.int64), self.weights)

    def cut(self, size: int) -> Iterator[Batch]:
        """Consecutive parts of at most `size` samples."""
        return (self.part(start, min(start + size, self.size)) for start in range(0, self.size, size))


class Data:
    """Whatever can be checked beforehand is checked here; a lazy stream's batches are as they come.

    Labels that were names are matched to `names`. Data that `trains` first adds its own to them.
    """

    def __init__(
        self,
        inputs: Inputs,
        targets: Outputs,
        names: ClassNames,
        x: Any,
        y: Any,
        sample_weight: Any = None,
        what: str = "the data",
        *,
        trains: bool = False,
    ) -> None:
        self._inputs, self._targets, self._names, self._what = inputs, targets, names, what
        self._source, self._y, self._weights, self._trains = x, y, sample_weight, trains
        self._is_fresh = True  # whether no labels have been learned from yet
        self._is_folder = y is None and hasattr(x, "_batches") and hasattr(x, "classes")
        is_stream = y is None and _is_stream(x, inputs, targets)
        if y is None and not is_stream and targets.needed:
            raise TypeError(
                f"expected arrays x and y, or an iterable of (x, y) batches; "
                f"found only {type(x).__name__} as {what}"
            )
        if is_stream and sample_weight is not None:
            raise ValueError(
                f"sample_weight is for arrays; let {what} give (x, y, sample_weight) batches, "
                "or weigh whole classes by class_weight"
            )
        self.whole = None if is_stream else self._checked(x, y, sample_weight)
        if self.whole is not None:
            self._check_each([self.whole])
        elif self._is_folder:
            if targets.needed:
                labels = self._numbered(named_labels(np.unique(x._labels), x.classes))
                targets.needed[0].check(labels, len(labels))
        elif isinstance(x, (list, tuple)) and x:
            self._check_each(map(self._checked_item, x))
        elif trains:
            names.may_grow = True

    @classmethod
    def for_validation(cls, inputs: Inputs, targets: Outputs, names: ClassNames, given: Any) -> Data:
        """From what a stream would give as one batch, or from a stream."""
        parts = _parts(given, inputs, targets)
        if parts is None or all(_is_batch(item, inputs, targets) for item in given):
            parts = given, None, None
        x, y, sample_weight = parts
        return cls(inputs, targets, names, x, y, sample_weight, "the validation data")

    def require_passes(self, passes: int) -> None:
        """Refuses an iterator that would be empty the second time."""
        if passes > 1 and self.whole is None and isinstance(self._source, Iterator):
            raise ValueError(
                f"{self._what} is an iterator, which gives its batches once, but epochs is {passes}; "
                "pass a list, or an object whose __iter__ starts again"
            )

    def count(self, size: int) -> int | None:
        """How many batches a pass has, where that is known."""
        if self.whole is not None:
            return -(-self.whole.size // size)
        try:
            return len(self._source)
        except TypeError:
            return None

    def batches(self, size: int, key: tuple[int, int] | None = None, shuffle: bool = True) -> Iterator[Batch]:
        """One pass. Arrays are cut into `size`. In training, `key` is the seed and the epoch of all draws."""
        if self.whole is None:
            yield from self._with_a_loss(self._streamed(key, shuffle))
        elif key is None or not shuffle:
            yield from self.whole.cut(size)
        else:
            order = np.arange(self.whole.size, dtype=np.min_scalar_type(self.whole.size))
            np.random.default_rng(key).shuffle(order)
            yield from self.whole._replace(rows=order).cut(size)

    def match_names(self) -> None:
        """Numbers arrays anew, after training has brought more names."""
        if self.whole is not None:
            self.whole = self._checked(self._source, self._y, self._weights)

    def _check_each(self, batches: Iterable[Batch]) -> None:
        for _ in self._with_a_loss(batches):
            pass

    def _with_a_loss(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches, and at their end an error if some output has had no sample that counts."""
        waiting = dict(enumerate(self._targets.each))
        weightless = dict(waiting)
        for batch in batches:
            for index, each in list(waiting.items()):
                if each.divisor(batch.y[index], batch.size, None):
                    del waiting[index]
            for index in list(weightless):
                weights = batch.weights[index] if batch.weights else None
                if weights is None or weights.any():
                    del weightless[index]
            yield batch
        if waiting:
            raise next(iter(waiting.values())).nothing_to_judge(self._what)
        for each in weightless.values():
            raise ValueError(f"{each.name}: every sample_weight of {self._what} is 0, so there is no loss")

    def _streamed(self, key: tuple[int, int] | None, shuffle: bool) -> Iterator[Batch]:
        source, is_empty = self._source, True
        if key is not None and self._is_folder:
            source = source._batches(*key, shuffle, trains=True)
        drops_labels = self._is_folder and not self._targets.needed
        for item in source:
            is_empty = False
            yield self._checked_item(item[0] if drops_labels else item)
        if is_empty:
            raise ValueError(f"{self._what} gave no batches; expected at least one (x, y) pair")

    def _checked_item(self, item: Any) -> Batch:
        parts = _parts(item, self._inputs, self._targets)
        if parts is None and self._targets.needed:
            raise TypeError(f"without y, {self._what} must give (x, y) batches, but it gave {describe(item)}")
        return self._checked(*(parts or (item, None, None)))

    def _checked(self, x: Any, y: Any, sample_weight: Any) -> Batch:
        return checked_batch(self._inputs, self._targets, x, self._numbered(y), sample_weight)

    def _numbered(self, y: Any) -> Any:
        if self._trains:
            may_replace, self._is_fresh = self._is_fresh, False
            return self._names.for_training(y, self._what, may_replace=may_replace)
        if self._names.may_grow:  # `match_names` follows, before anything is scored
            return y
        return self._names.for_scoring(y, self._what)


_KEEP_THE_RATE = ("past", "reshape", "transpose", "slice", "pad", "scale", "clip", "batch_norm")


def sample_rate(net: Any) -> int | None:
    """That of the sound that a network takes, as its front end has it, or as it was trained."""
    samples = set(net.inputs)
    for layer in net.layers:
        if layer.inputs and layer.inputs[0] in samples:
            if rate := getattr(layer._settings, "rate", None):
                return round(float(rate))
            if layer._kind in _KEEP_THE_RATE and abs(getattr(layer._settings, "step", None) or 1) == 1:
                samples.add(layer.name)
    kept: int | None = (net._table or {}).get("rate")
    return kept


def require_same_reading(net: Any, *sources: Any) -> None:
    """Refuses a folder whose order of colours, or whose rate, is not the one that the network takes."""
    for folder in (source for source in sources if hasattr(source, "_rate") and hasattr(source, "_batches")):
        if (rate := sample_rate(net)) not in (None, folder._rate):
            raise ValueError(f"this network takes sound at {rate} Hz; give the AudioFolder rate={rate}")
    bgr = (net._table or {}).get("bgr")
    folders = [source for source in sources if hasattr(source, "_bgr") and source._shape[0] == 3]
    if bgr is not None and any(folder._bgr != bgr for folder in folders):
        raise ValueError(
            f"this network takes {'BGR' if bgr else 'RGB'} images; give the ImageFolder bgr={bgr}"
        )


def checked_batch(inputs: Inputs, targets: Outputs, x: Any, y: Any, sample_weight: Any) -> Batch:
    """All of `x` and `y`."""
    arrays = inputs.check(x)
    size = len(arrays[0])
    checked = targets.check(y, size)
    return Batch(arrays, checked, slice(0, size), size, targets.check_weights(sample_weight, size))


def _cut(arrays: ByLoss, rows: slice) -> ByLoss:
    return tuple([None if each is None else each[rows] for each in arrays])


def _is_stream(x: Any, inputs: Inputs, targets: Outputs) -> bool:
    """Where there is no y to tell, a list of samples differs from one of batches by its first item."""
    if hasattr(x, "__array__") or isinstance(x, Mapping):
        return False
    if isinstance(x, (tuple, list)) and x and not targets.needed:
        return _is_batch(x[0], inputs, targets)
    return isinstance(x, Iterable) or hasattr(x, "__getitem__")


def _parts(value: Any, inputs: Inputs, targets: Outputs) -> tuple[Any, Any, Any] | None:
    """Of (x, y) or (x, y, sample_weight); and where no y is needed, of (x,). Else None."""
    fewest = 2 if targets.needed else 1
    if not isinstance(value, (tuple, list)) or not fewest <= len(value) <= 3:
        return None
    if not targets.needed and not _are_samples(value[0], inputs):
        return None
    padded = [*value, None, None]
    return padded[0], padded[1], padded[2]


def _is_batch(value: Any, inputs: Inputs, targets: Outputs) -> bool:
    if parts := _parts(value, inputs, targets):
        return _are_samples(parts[0], inputs)
    return not targets.needed and _are_samples(value, inputs)


def _are_samples(value: Any, inputs: Inputs) -> bool:
    """Whether it is an x, as against one sample of it, or a tuple that holds it."""
    if isinstance(value, (tuple, list)) and value and _are_samples(value[0], inputs):
        return False
    if isinstance(value, Mapping):
        return bool(value)  # an empty one is the y of a network that needs none
    return np.ndim(value) > len(inputs.each[0].shape)
