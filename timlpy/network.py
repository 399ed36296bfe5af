"""The Network: it assembles the layers, the compiler and the training loop, and delegates to them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Union, cast

import numpy as np

from timlpy import _formats
from timlpy._formats import loading
from timlpy._formats.timl import pickle_arguments
from timlpy._inspect.forecast import forecast, forecast_export, parameter_count
from timlpy._model.camera import Camera
from timlpy._model.chain import Chain, Link
from timlpy._model.connect import connect
from timlpy._model.imported import require_weights
from timlpy._model.integers import dequantized
from timlpy._model.options import Options, check_classes, check_optimizer, dtype_name
from timlpy._model.sliding import sliding
from timlpy._model.stream import streamed
from timlpy._session.predictor import Predictor
from timlpy._session.samples import Inputs
from timlpy._session.session import Session
from timlpy._session.state_dict import load_state_dict, state_dict
from timlpy._support.checks import Checker, describe, format_shape
from timlpy._support.text import printable
from timlpy._training.classes import ClassNames
from timlpy._training.data import Data, require_same_reading
from timlpy._training.evaluation import Evaluation
from timlpy._training.fit import Fit, make_processes
from timlpy._training.trainer import Trainer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from timlpy._inspect.profile import Profile
    from timlpy._memory.report import MemoryReport
    from timlpy._model.optimizers import Optimizer
    from timlpy._model.state import Progress
    from timlpy._quantize.comparison import Comparison
    from timlpy._training.history import History
    from timlpy.layers import Layer

__all__ = ["Network", "chain", "load"]

_Arrays = Union["ArrayLike", Mapping[str, "ArrayLike"]]  # a dict by name for several inputs or outputs
_Shapes = Sequence[int] | Mapping[str, Sequence[int]]
_Batches = Iterable[Any]  # each is (x, y) or (x, y, sample_weight); or x, where no y is needed


class Network:
    """A graph of layers that trains and predicts inside memory that it planned beforehand.

    It copies `layers`, with their names and weights. Building it allocates no tensor.
    Calls from several threads take turns.

    Args:
        layers: An Input, and then the other layers, each after those that it reads. More Inputs may follow.
        max_batch_size: The largest training batch. `predict` takes any number of samples.
        optimizer: An SGD, Adam or AdamW; by default `SGD(0.01, momentum=0.9)`.
        loss: "cross_entropy", "binary_cross_entropy", "mse", "mae" or "huber"; by default the first after a
            Softmax, the second after a sigmoid, and else "mse". Named, the first two also take logits.
            Under "minimize", the output's own mean is the loss, and it takes no `y`.
        class_weight: One weight a class, as in PyTorch's cross-entropy.
        loss_weight: A factor on the loss. With several outputs, this, `loss` and `class_weight` may be
            dicts by name, and an output whose weight is 0 is left untrained.
        label_smoothing: The share of each cross-entropy target that is spread evenly over the classes.
        ignore_label: A label that is left out of the loss and the accuracy, such as that of padding.
        micro_batch: Gradients add up over parts of this many samples, and each BatchNorm sees one part.
        compact: Whether the maps saved for backward, and the optimiser's state, are stored in 16 bits.
        memory_budget: The most that the network may allocate: bytes, or text such as "64 MiB".
        threads: By default, the CPUs that this process may use.
        seed: Decides the first weights, shuffling, dropout and crops; by default a random one.
        dtype: "float32", or "float16" storage for inference. `quantize` makes an "int8" network.
        device: "cpu", or "opencl" or "gles" for inference.
        winograd: False keeps every convolution direct, which is slower and rounds a little less.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        *,
        max_batch_size: int = 32,
        optimizer: Optimizer | None = None,
        loss: str | Mapping[str, str] | None = None,
        class_weight: ArrayLike | Mapping[str, ArrayLike] | None = None,
        loss_weight: float | Mapping[str, float] | None = None,
        memory_budget: int | str | None = None,
        threads: int | None = None,
        seed: int | None = None,
        dtype: str = "float32",
        device: str = "cpu",
        winograd: bool = True,
        label_smoothing: float = 0,
        ignore_label: int | None = None,
        micro_batch: int | None = None,
        compact: bool = False,
    ) -> None:
        given = locals()
        self._assemble(layers, Options._make(given[key] for key in Options._fields), optimizer)

    def _assemble(self, layers: Iterable[Layer], options: Options, optimizer: object, **origin: Any) -> None:
        options, optimizer = options.checked(), check_optimizer(optimizer)
        live = connect(
            layers, max_batch_size=options.max_batch_size, dtype=options.dtype, seed=options.seed, **origin
        )
        self._session = Session(live, options, optimizer)
        inputs = Inputs(self._session.inputs)
        self._predictor = Predictor(self._session, inputs)
        self._trainer = Trainer(self._session, inputs)
        self._classes: list[str] | None = None
        self._delay: dict[str, int] = {}  # of a stream's outputs
        self._delay_axes: dict[str, int | None] = {}  # whose steps those count; None for calls
        self._table: dict[str, Any] | None = None  # how `timlpy train` read its data

    # Layers and options

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The live layers: assigning their weights or `trainable` changes the network."""
        return self._session.layers

    def __getitem__(self, name: str) -> Layer:
        """The live layer of that name."""
        if not isinstance(name, str):
            raise TypeError(f"expected a layer's name, found {describe(name)}; net.layers takes positions")
        if name not in self._session.by_name:
            raise KeyError(self._no_such_layer(name))
        return self._session.by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._session.by_name

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the Input layers. With several, `x` is a dict by these names."""
        return tuple(layer.name for layer in self._session.inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the layers that nothing reads. With several, `y` and predictions are dicts."""
        return tuple(layer.name for layer in self._session.outputs)

    @property
    def classes(self) -> list[str] | None:
        """The class names, or None. They can be assigned, and are saved with the network."""
        return None if self._classes is None else list(self._classes)

    @classes.setter
    def classes(self, classes: Sequence[str] | None) -> None:
        self._classes = check_classes(classes)

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser. Assigning one resets its state. That, or assigning `lr`, restarts a schedule."""
        return self._session.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        with self._session.lock:
            self._session.set_optimizer(check_optimizer(optimizer))

    @property
    def max_batch_size(self) -> int:
        """The largest training batch."""
        return self._session.options.max_batch_size

    @property
    def loss(self) -> str | dict[str, str]:
        """The loss that was named, or else the one that the last layer implies.

        With several outputs it is the last one's; if it was given as a dict, a dict with every output's.
        """
        losses = {loss.name: loss.function for loss in self._session.every_loss}
        return losses if isinstance(self._session.options.loss, dict) else losses[self.outputs[-1]]

    @property
    def class_weight(self) -> tuple[float, ...] | dict[str, tuple[float, ...]] | None:
        """The weight of each class in the loss, or None."""
        return copy.copy(self._session.options.class_weight)

    @property
    def loss_weight(self) -> float | dict[str, float] | None:
        """The factor on the loss, or on each output's; None if none was given."""
        return copy.copy(self._session.options.loss_weight)

    @property
    def label_smoothing(self) -> float:
        """The share of each cross-entropy target that is spread evenly over the classes."""
        return self._session.options.label_smoothing

    @property
    def ignore_label(self) -> int | None:
        """The label that is left out of the loss and the accuracy, or None."""
        return self._session.options.ignore_label

    @property
    def micro_batch(self) -> int | None:
        """The samples that a training step takes at a time, or None for the whole batch."""
        return self._session.options.micro_batch

    @property
    def compact(self) -> bool:
        """Whether training stores its saved maps and the optimiser's state in 16 bits."""
        return self._session.options.compact

    @property
    def memory_budget(self) -> int | None:
        """The most bytes that the network may allocate, or None."""
        return self._session.options.memory_budget

    @property
    def threads(self) -> int:
        """The number of threads that the work is planned for."""
        return self._session.threads

    @property
    def seed(self) -> int:
        """The seed that was given or drawn."""
        return self._session.progress.seed

    @property
    def dtype(self) -> str:
        """How weights and maps are stored: "float32", "float16" or "int8"."""
        return self._session.options.dtype

    @property
    def device(self) -> str:
        """Where the network runs: "cpu", "opencl" or "gles"."""
        return self._session.options.device

    @property
    def winograd(self) -> bool:
        """Whether convolutions may use Winograd's method."""
        return self._session.options.winograd

    # Training

    def fit(
        self,
        x: _Arrays | _Batches,
        y: _Arrays | None = None,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        validation: _Arrays | _Batches | None = None,
        patience: int | None = None,
        shuffle: bool = True,
        callback: Callable[[Network, History], object] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        comm: Any = None,
        progress: bool = True,
        sample_weight: _Arrays | None = None,
    ) -> History:
        """Train on from where the network stands, and return each epoch's loss and accuracy.

        Args:
            x, y: Samples and their labels or targets; or `x` alone, a re-iterable of (x, y) batches.
                Labels that were names are matched to `classes`, which they also set.
                The loss "minimize" takes no `y`.
            epochs: The number of passes over the data.
            batch_size: By default `max_batch_size`, times the ranks of `comm`.
            validation: An (x, y) pair, or a re-iterable of batches, to evaluate after each epoch.
            patience: Stop after this many epochs in a row with no better validation loss. However the
                run ends, short of an error, the network and `checkpoint` then have the best weights.
            shuffle: Whether each epoch takes arrays, or a folder's files, in a new order.
            callback: Called as `callback(net, history)` after each epoch. Returning True stops the run.
            checkpoint: A path to save to after each epoch.
            comm: An mpi4py communicator. Every rank passes the same data, and takes its share of each batch.
            progress: Whether to show a progress bar when on a terminal.
            sample_weight: A factor on each sample's loss, before the mean; or a dict of such arrays by
                output. In `validation` and in a stream's batches, it is a third item, after x and y.
        """
        require_same_reading(self, x, validation)
        with self._session.lock, make_processes(self._trainer, comm) as processes:
            return Fit(
                processes,
                x,
                y,
                sample_weight=sample_weight,
                classes=self.classes,
                epochs=epochs,
                batch_size=batch_size,
                validation=validation,
                patience=patience,
                shuffle=shuffle,
                callback=callback,
                checkpoint=checkpoint,
                progress=progress,
            ).run(self)

    def train_step(
        self, x: _Arrays, y: _Arrays | None = None, *, sample_weight: _Arrays | None = None
    ) -> float:
        """Update the weights once, and return the batch's mean loss, with each sample's times its weight.

        A sample or a loss that is not finite raises FloatingPointError, and changes nothing.
        """
        with self._session.lock:
            names = ClassNames(self._trainer.targets, self._classes)
            batch = self._trainer.checked(x, names.for_training(y, "y"), sample_weight)
            loss = self._trainer.step(batch)[0]
            names.store(self)
            return loss

    def gradients(
        self, x: _Arrays, y: _Arrays | None = None, *, sample_weight: _Arrays | None = None
    ) -> dict[str, NDArray[np.float32]]:
        """The gradients that `train_step` would take now, by `state_dict` key, before any clipping."""
        with self._session.lock:
            y = ClassNames(self._trainer.targets, self._classes).for_training(y, "y")
            return self._trainer.gradients(self._trainer.checked(x, y, sample_weight))

    # Inference

    def predict(self, x: _Arrays, *, layer: str | None = None, quantized: bool = False) -> Any:
        """The output for any number of samples, as float32; a dict by name if there are several outputs.

        With `layer`, it is that layer's output, and stateful layers keep their state as it is.
        With `quantized`, an int8 network takes and gives the int8 values themselves.
        """
        if type(quantized) is not bool:
            quantized = Checker("predict").flag("quantized", quantized)
        if layer is not None:
            if Checker("predict").name("layer", layer) not in self._session.by_name:
                raise ValueError(self._no_such_layer(layer))
            return self._predictor.inspect(x, self._session.by_name[layer], quantized)
        session = self._session
        outputs = session.repeater.predict(session, x, quantized) or self._predictor.predict(x, quantized)
        return outputs[0] if len(outputs) == 1 else dict(zip(self.outputs, outputs, strict=True))

    def evaluate(
        self,
        x: _Arrays | _Batches,
        y: _Arrays | None = None,
        *,
        top: int = 1,
        sample_weight: _Arrays | None = None,
    ) -> Evaluation:
        """The `.loss`, `.accuracy` and `.confusion` on arrays or on (x, y) batches, in inference mode.

        An answer is right if its label is among the `top` best. Without classes, the accuracy is None.
        `sample_weight` is a factor on each sample's loss, and plays no part in the accuracy.
        """
        trainer = self._trainer
        self._session.require_a_loss("evaluate")
        require_same_reading(self, x)
        functions = [loss.function for loss in self._session.losses]
        if (top := Checker("evaluate").integer("top", top)) > 1 and "cross_entropy" not in functions:
            raise ValueError(f"evaluate: top={top} needs the loss 'cross_entropy', not {functions[0]!r}")
        names = ClassNames(trainer.targets, self._classes)
        data = Data(trainer.inputs, trainer.targets, names, x, y, sample_weight)
        with self._session.lock:
            batches = data.batches(self.max_batch_size) if data.whole is None else [data.whole]
            return trainer.evaluate(batches, top, self.classes)

    def reset_state(self) -> None:
        """Make every stateful layer start new sequences, with any batch size."""
        self._predictor.reset_state()

    # int8

    def quantize(
        self,
        x: _Arrays | Iterable[Any],
        *,
        tolerance: float | None = 0.2,
        maps: str | Mapping[str, str] | None = None,
        weights: str | Mapping[str, str] = "int8",
        flash: int | str | None = None,
        epochs: int = 0,
    ) -> Network:
        """A new int8 network, which is checked against this one on a few hundred typical samples.

        Where int8 is too coarse, the fewest maps that will do get 16 bits, or failing that stay float32.
        `memory()` says which and why.

        Args:
            x: Arrays, an (x, y) pair, or a stream of either. Stateful layers start from zero, and go on from
                one batch of a stream to the next.
            tolerance: The most that each output may differ: the root mean square of the error, over the
                standard deviation of the values. Each channel gets twice as much, and half as large a share
                of a classifier's answers may change. None checks nothing, and widens nothing.
            maps: "int8", "int16" or "float32", for all layers or in a dict by name. The tolerance chooses
                the rest.
            weights: "int8" or "int4", in the same two ways.
            flash: The most that `memory(target="portable").read_only` may be: bytes, or text as in "64 KiB".
                The layers that suffer least get 4-bit weights until it fits, or MemoryBudgetError is raised.
            epochs: Passes over `x` that train a copy with the rounding simulated: on the labels where `x`
                has them, and otherwise to imitate this network. After labels, the tolerance compares with
                that copy.
        """
        from timlpy._quantize.quantizer import quantized

        if self.dtype == "int8":
            raise ValueError("quantize: this network is int8 already")
        require_same_reading(self, x)
        session, build = self._for_quantizing()
        small = quantized(
            session,
            x,
            tolerance=tolerance,
            maps=maps,
            weights=weights,
            flash=flash,
            epochs=epochs,
            classes=self._classes,
            build=build,
        )
        return cast(Network, small)

    def _for_quantizing(self) -> tuple[Session, Callable[..., Network]]:
        """A session on the CPU, and what makes an int8 network of some layers."""
        source = self if self.device == "cpu" else self.share(device="cpu")
        options = source._session.options._replace(dtype="int8", seed=self.seed)
        return source._session, partial(self._sibling, options=options, optimizer=copy.copy(self.optimizer))

    def compare(self, net: Network, x: _Arrays | Iterable[Any]) -> Comparison:
        """Each layer's error against its namesake in the float `net`, and the layer most at fault."""
        from timlpy._quantize.comparison import compare

        if not isinstance(net, Network):
            raise TypeError(Checker("compare").message("net", "the float Network", net))
        return compare(self, net, x)

    # Memory and time

    def memory(
        self,
        *,
        training: bool = False,
        measure: bool = False,
        isa: str | None = None,
        threads: int | None = None,
        ranks: int = 1,
        target: str | None = None,
        ram: int | str | None = None,
        flash: int | str | None = None,
        input_dtype: str | None = None,
        camera: Camera | None = None,
        dtype: str | None = None,
    ) -> MemoryReport:
        """Forecast the memory of inference or of training, without allocating it.

        `measure` also runs real steps in a fresh process, and reports what the operating system saw.
        `isa` and `threads` forecast for another machine, and `ranks` for one rank of an MPI job.
        Raises MemoryBudgetError if no plan fits `memory_budget`.

        With `target`, it forecasts the C file that `save` writes with the same options: `working` is its
        arena, `read_only` its constants, and `flash` and `cycles` are estimates for a Cortex-M.
        `memory_budget` then plays no part.

        `dtype="int8"` forecasts a float network as if all of it were quantised, which needs no samples.
        """
        net = self
        if (
            dtype is not None
            and Checker("memory").choice("dtype", dtype_name(dtype), ("int8",)) != self.dtype
        ):
            from timlpy._quantize.uncalibrated import uncalibrated

            net = uncalibrated(*self._for_quantizing())
        if target is not None:
            if (measure, isa, threads, ranks) != (False, None, None, 1):
                raise ValueError(
                    "memory: target= forecasts a C file, so isa=, threads=, ranks= and measure= don't apply"
                )
            return forecast_export(net, target, ram, training, input_dtype, camera, flash)
        if (ram, flash, input_dtype, camera) != (None, None, None, None):
            raise ValueError(
                "memory: ram=, flash=, input_dtype= and camera= go with a target=, such as 'portable'"
            )
        return forecast(net, training=training, measure=measure, isa=isa, threads=threads, ranks=ranks)

    @property
    def allocated(self) -> int:
        """The bytes held now: the inference plan's while it has only predicted, and then training's."""
        return self._session.allocated

    def profile(self, x: _Arrays, y: _Arrays | None = None) -> Profile:
        """Time each layer in predicting `x`, or with `y` in a training step. Nothing changes.

        The result prints as a table of time, GFLOP/s and the share of this machine's measured peak.
        Where no loss takes targets, `y={}` times a training step.
        """
        from timlpy._inspect.profile import profile

        with self._session.lock:
            return profile(self, x, y)

    # Weights

    def state_dict(self, *, style: str = "timl") -> dict[str, NDArray[Any]]:
        """Copies of the weights and running statistics, in PyTorch's shapes, by keys like "conv1.weight".

        `style="torch"` gives what the matching PyTorch module loads strictly; for an imported network,
        that is under the file's own names.
        """
        with self._exclusive():
            return state_dict(self._session, style)

    def load_state_dict(
        self, d: Mapping[str, ArrayLike], *, skip: Iterable[str] = (), style: str | None = None
    ) -> None:
        """Take every weight from `d`, in either style, or raise and take none.

        `skip` names layers, or an imported network's modules, to leave as they are.
        `style` is needed only for plain arrays whose keys and shapes fit both, which count as "timl".
        Keys that end in "num_batches_tracked" are ignored.
        """
        load_state_dict(self._session, d, skip, style)

    def copy(self, *, input_shape: _Shapes | None = None, **options: Any) -> Network:
        """Another network with a copy of the weights, these options changed, and a fresh optimiser."""
        return self._derive("copy", input_shape, options)

    def share(self, *, input_shape: _Shapes | None = None, **options: Any) -> Network:
        """Another network over these very weights, with these options changed.

        The weights count in this network's figures alone, outlive it, and show every update to all sharers.
        """
        return self._derive("share", input_shape, options)

    def stream(self, steps: int = 1, *, window: bool = False) -> Network:
        """A network over the same weights that takes `steps` of a sequence or a spectrogram at a time.

        It keeps what it needs of the past, so after the first `delay` its outputs equal the whole
        sequence's. `steps` is a multiple of the total stride. A layer that looks ahead is refused.

        With `window`, any network and any `steps` will do. Each call then gives what this network gives for
        the latest window of its input's length, and `delay` counts the calls before the first whole one.
        """
        check = Checker("stream")
        steps, window = check.integer("steps", steps), check.flag("window", window)
        if any(layer._kind == "past" for layer in self.layers):
            raise ValueError(
                "stream: this network is a stream already; call stream() on the one that it was made from"
            )
        layers, delays, axes = (sliding if window else streamed)(self.layers, steps)
        other = self._sibling(
            layers,
            self._session.options._replace(seed=self.seed),
            copy.copy(self.optimizer),
            share=True,
            donors=self.layers,
        )
        other._delay, other._delay_axes = delays, axes
        return other

    @property
    def delay(self) -> int | dict[str, int]:
        """How many of a stream's first outputs are warm-up; a dict by name if there are several outputs.

        For a sliding window or a chain it counts calls.
        """
        delays = {name: self._delay.get(name, 0) for name in self.outputs}
        return delays if len(delays) > 1 else delays[self.outputs[0]]

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool | None = None,
        target: str = "portable",
        ram: int | str | None = None,
        flash: int | str | None = None,
        training: bool = False,
        input_dtype: str | None = None,
        camera: Camera | None = None,
    ) -> None:
        """Write a .timl file, from which training can go on bit for bit; an .onnx or .tflite file; or C.

        What stateful layers keep becomes further inputs and outputs of an .onnx file, unless `state=False`.
        NAME.c comes with NAME.h, and NAME.zip has both as a library. They take the other options:

        Args:
            target: "portable"; a Cortex-M, such as "cortex-m0plus", "cortex-m4" or "cortex-m55"; "rv32imc",
                "esp32", "neon" or "avx2".
            ram: The most that the arena may take, as bytes or text. The plan is then the fastest that
                fits, and otherwise the leanest that costs little time.
            flash: For a Cortex-M, the most that the compiled file may take, as bytes or text.
            training: Whether the file also holds the backward pass and the optimiser.
            input_dtype: "uint8", "int16" or "float32" takes raw values, in place of each Input's own type.
            camera: A Camera, whose rows the file resizes into its input.
        """
        state = None if state is None else Checker("save").flag("state", state)
        if _formats.suffix(path) not in _formats.C_SUFFIXES:
            if (target, ram, flash, training, input_dtype, camera) != (
                "portable",
                None,
                None,
                False,
                None,
                None,
            ):
                raise ValueError(
                    f"{path}: target=, ram=, flash=, training=, input_dtype= and camera= "
                    "go with a .c file or a .zip"
                )
            _formats.save(self, path, state=state)
            return
        from timlpy._formats import c_files, c_library
        from timlpy._session import exporting

        if state:
            raise ValueError(f"{path}: state=True goes with an .onnx file; C keeps the state in its arena")
        is_library = _formats.suffix(path) == ".zip"
        stem = (c_library if is_library else c_files).stem_of(path)
        with self._exclusive():
            export = exporting.export_of(
                self._session, "save", target, ram, training, input_dtype, camera, flash, self._classes
            )
            files = exporting.files_of(self, export, stem)
            if is_library:
                c_library.write(path, *files, c_library.Interface(**exporting.interface_of(self, export)))
            else:
                c_files.write(path, *files)

    def load_learned(self, data: bytes) -> None:
        """Take the weights, running statistics and optimiser state that an exported file has learned.

        `data` is the NAME_LEARNED_BYTES that NAME_learned points to, from any target.
        """
        from timlpy._session.learned import load_learned

        load_learned(self._session, data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, pickle_arguments(self)

    def __repr__(self) -> str:
        count = sum(map(parameter_count, self.layers))
        shown = self._options() | ({"loss": self.loss} if len(self.outputs) == 1 else {})
        usual = Options._field_defaults
        options = ", ".join(f"{key}={value!r}" for key, value in shown.items() if value != usual.get(key))
        lines = [
            f"    {printable(repr(layer))},  # {format_shape(layer._shape)}"
            + ", frozen" * (not layer.trainable)
            for layer in self.layers
        ]
        return "\n".join([f"Network([  # {count:,} parameters", *lines, f"], {options})"])

    # For the rest of the package

    @property
    def _progress(self) -> Progress:
        return self._session.progress

    def _options(self) -> dict[str, Any]:
        """The options that would build this network again."""
        return self._session.options._asdict() | {"seed": self.seed, "optimizer": self.optimizer}

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """While this is held, nothing about the network or its weights changes."""
        with self._session.lock, self._session.weights.reading():
            yield

    def _derive(self, how: str, input_shape: _Shapes | None, changes: dict[str, Any]) -> Network:
        options: dict[str, Any] = self._options() | {"optimizer": copy.copy(self.optimizer)}
        if unknown := changes.keys() - options.keys():
            raise TypeError(
                f"{how}: there is no option {min(unknown)!r}; expected one of {', '.join(options)}"
            )
        options |= changes
        optimizer = options.pop("optimizer")
        if how == "share" and Options(**options).checked().dtype != self.dtype:
            raise ValueError(f"share: shared weights keep their dtype, {self.dtype}; a copy can have another")
        stays = self.dtype != "int8" or Options(**options).checked().dtype == "int8"
        layers = self.layers if stays else dequantized(self.layers)
        return self._sibling(
            layers, Options(**options), optimizer, share=how == "share", input_shape=input_shape
        )

    def _sibling(
        self, layers: Iterable[Layer], options: Options, optimizer: object, **origin: Any
    ) -> Network:
        other = Network.__new__(Network)
        other._assemble(layers, options, optimizer, **origin)
        other._classes, other._table = self._classes, self._table
        other._delay, other._delay_axes = self._delay, self._delay_axes
        return other

    def _no_such_layer(self, name: str) -> str:
        names = list(self._session.by_name)
        shown = names if len(names) <= 40 else [*names[:20], "...", *names[-20:]]
        return f"there is no layer {describe(name)}; the layers are {', '.join(shown)}"


def chain(first: Network, second: Network, *others: Network) -> Network:
    """One network of several, with copies of their weights, and the last one's classes and options.

    Each one's output, reshaped if need be, is the next one's raw input. Between int8 networks it stays in
    integers. A later stream starts with the earlier one's first real output, and `delay` counts calls.
    """
    nets = first, second, *others
    for number, net in enumerate(nets, 1):
        if not isinstance(net, Network):
            raise TypeError(Checker("chain").message(f"argument {number}", "a Network", net))
        require_weights(net.layers)
    joined, last = Chain([Link(net.layers, net._delay, net._delay_axes) for net in nets]), nets[-1]
    options = joined.options([net._session.options._replace(seed=net.seed) for net in nets])
    whole = last._sibling(joined.layers, options, copy.copy(last.optimizer))
    whole._table = first._table
    whole._delay = joined.delays if any(net._delay for net in nets) else {}
    whole._delay_axes = dict.fromkeys(whole._delay)
    return whole


def load(
    path: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    mean: Any = None,
    input_shape: _Shapes | None = None,
    phase: str | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    stateful: bool | None = None,
    **options: Any,
) -> Network:
    """Read a network from a .timl, .onnx or .tflite file, a Keras .keras or .h5, or a Caffe .prototxt.

    With a .prototxt, `weights` is a .caffemodel, and `mean` a .binaryproto, a .npy file or one number a
    channel, or a dict of those by input; `phase` is "train" or "test". By default it is "train" where the
    file has data or loss layers, and it must be given where the phases would predict differently.
    `input_shape` is one raw sample's shape, where the file has none or another is wanted; with several
    inputs, it is a dict of them. `outputs` cuts another tool's model at these tensors, and `constants`
    fixes inputs of an ONNX or TFLite model, by name.
    With `stateful=True`, recurrent layers keep their state between calls, in place of any inputs and
    outputs for it. By default the layers of a .timl or Keras file are as they were saved, a .tflite file's
    keep it if they take one step a call or are part of a stream, and others keep none.
    `options` are those of `Network`, and override the file's; a new `optimizer` starts without state.
    A file that is damaged, unsupported or past a limit raises `FormatError`.
    """
    return loading.load(
        Network,
        path,
        weights=weights,
        mean=mean,
        input_shape=input_shape,
        phase=phase,
        outputs=outputs,
        constants=constants,
        stateful=stateful,
        options=options,
    )


def _unpickle(data: bytes, schedule: Any = None) -> Network:
    return loading.loads(Network, data, schedule)
