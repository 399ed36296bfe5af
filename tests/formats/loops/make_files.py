"""Converts recurrent Keras models, and stores each with samples and Keras's results. It needs TensorFlow.

python make_files.py files                 the float and dynamic-range files; needs tf_keras and tf2onnx
python make_files.py files --integer       the others; needs TensorFlow 2.13, as later ones crash on them
python make_files.py FOLDER --random 50    random models, for `TIMLPY_LOOPS=FOLDER pytest` in this folder
"""

import argparse
import contextlib
import io
import pathlib
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

SAMPLES = 4


class Case(NamedTuple):
    """`form` is float, flex, half, dynamic, int8 or onnx. `layers` takes `keras.layers`."""

    version: int
    form: str
    layers: object
    batch: int | None = 1
    shape: tuple = (5, 3)


def with_first_states(L):
    def layer(x):
        first = L.Dense(4)(L.Flatten()(x))
        return L.Concatenate()(L.LSTM(4, return_state=True)(x, initial_state=[first, 2 * first]))

    return [layer]


def unrolled(L):
    options = {"stateful": True, "unroll": True, "return_sequences": True}
    return [L.Dense(4), L.LSTM(4, **options), L.GRU(3, **options), L.SimpleRNN(2, **options)]


def leaky(L):
    def layer(x):
        return tf.where(x > 0, x, 0.3 * x)

    return [L.Dense(4), L.Lambda(layer)]


def safe_division(L):
    return [L.Lambda(lambda x: tf.math.divide_no_nan(x[..., :2], tf.nn.relu(x[..., 1:])))]


CASES = {
    "lstm": Case(3, "float", lambda L: [L.LSTM(4), L.Dense(2)]),
    "lstm_states": Case(3, "float", with_first_states, batch=2),
    "lstm_stateful": Case(3, "float", lambda L: [L.LSTM(4, stateful=True)]),
    "gru_backwards": Case(3, "flex", lambda L: [L.GRU(4, return_sequences=True, go_backwards=True)], None),
    "gru_both_ways": Case(2, "float", lambda L: [L.Bidirectional(L.GRU(4, return_sequences=True))]),
    "gru_stateful": Case(2, "float", lambda L: [L.GRU(4, stateful=True, reset_after=False)], shape=(1, 3)),
    "gru_dynamic": Case(3, "dynamic", lambda L: [L.GRU(20)]),
    "rnn_both_ways": Case(2, "flex", lambda L: [L.Bidirectional(L.SimpleRNN(4, activation="relu"))], None),
    "onnx_rnn": Case(2, "onnx", lambda L: [L.SimpleRNN(4, return_sequences=True)], None),
    "onnx_gru": Case(3, "onnx", lambda L: [L.Bidirectional(L.GRU(4))]),
    "onnx_early_reset": Case(2, "onnx", lambda L: [L.GRU(4, reset_after=False)], None),
    "unrolled_stateful": Case(3, "float", unrolled, shape=(1, 3)),
    "int8_unrolled": Case(2, "int8", unrolled, shape=(1, 3)),
    "leaky": Case(3, "float", leaky),
    "leaky_conv": Case(2, "float", lambda L: [L.Conv1D(4, 2), leaky(L)[1]]),
    "safe_division": Case(3, "float", safe_division),
    "onnx_safe_division": Case(3, "onnx", safe_division, None),
    "refused_hard_gates": Case(2, "float", lambda L: [L.GRU(4, recurrent_activation="hard_sigmoid")]),
    "refused_relu_gru": Case(3, "float", lambda L: [L.GRU(4, activation="relu")]),
    "int8_lstm": Case(2, "int8", lambda L: [L.RNN(L.LSTMCell(4)), L.Dense(2)]),
    "int8_gru": Case(2, "int8", lambda L: [L.GRU(4, return_sequences=True, stateful=True)]),
    "int8_rnn": Case(2, "int8", lambda L: [L.SimpleRNN(4, activation="relu", go_backwards=True)]),
    "int8_leaky": Case(2, "int8", leaky),
}


def random_case(rng, integer):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    form = "int8" if integer else pick("float", "float", "flex", "half", "dynamic", "onnx")
    stateful = form not in ("flex", "onnx") and rng.random() < 0.25
    count = pick(1, 1, 2)

    def recurrent(L, sequence):
        kind, units = pick("LSTM", "GRU", "SimpleRNN"), pick(1, 2, 5, 8, 24)
        options = {"use_bias": pick(True, True, False)}
        if kind == "GRU":
            options |= {"reset_after": pick(True, False), "implementation": pick(1, 2)}
        else:
            options["activation"] = pick("tanh", "tanh", "relu", "sigmoid")
        way = pick("on", "back", "both")
        layer = L.RNN(
            getattr(L, kind + "Cell")(units, **options),
            return_sequences=sequence,
            go_backwards=way == "back",
            stateful=stateful,
        ) if integer else getattr(L, kind)(
            units, return_sequences=sequence, go_backwards=way == "back", stateful=stateful, **options
        )  # fmt: skip
        return L.Bidirectional(layer, merge_mode=pick("concat", "sum")) if way == "both" else layer

    def layers(L):
        first = pick([], [], [L.Conv1D(4, 2, padding="causal", activation="relu")])
        middle = [recurrent(L, index < count - 1 or pick(True, False)) for index in range(count)]
        return first + middle + pick([], [L.Dense(3)])

    batch = pick(None, 1) if form == "onnx" else None if form == "flex" else 1 if integer else pick(1, 1, 2)
    return Case(2 if integer else pick(2, 3), form, layers, batch, (pick(1, 2, 7, 30), pick(1, 3, 6)))


def convert(model, case, samples):
    if case.form == "onnx":
        import tf2onnx

        signature = [tf.TensorSpec((case.batch, *case.shape), name="x")]
        return tf2onnx.convert.from_function(tf.function(model), signature)[0].SerializeToString()
    converter, ops = tf.lite.TFLiteConverter.from_keras_model(model), tf.lite.OpsSet
    if case.form == "flex":
        converter.target_spec.supported_ops = [ops.TFLITE_BUILTINS, ops.SELECT_TF_OPS]
        converter._experimental_lower_tensor_list_ops = False
    elif case.form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if case.form == "half":
        converter.target_spec.supported_types = [tf.float16]
    if case.form == "int8":
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    return converter.convert()


def make(path, case, rng):
    """A stateful model's results are those of one call after another."""
    library = keras
    if case.version == 2 and keras.__version__.startswith("3"):
        import tf_keras as library
    x = y = library.Input(case.shape, batch_size=case.batch)
    for layer in case.layers(library.layers):
        y = layer(y)
    model = library.Model(x, y)
    for weight in model.trainable_weights:
        values = rng.uniform(-1, 1, weight.shape) / max(weight.shape[0], 3) ** 0.5
        weight.assign(values.astype(np.float16).astype(np.float32))  # so that a file of halves loses nothing
    samples = rng.normal(size=(50, *case.shape)).astype(np.float32)
    with contextlib.redirect_stdout(io.StringIO()):
        data = convert(model, case, samples)
    path.with_suffix(".onnx" if case.form == "onnx" else ".tflite").write_bytes(data)
    if path.name.startswith("refused"):
        return
    batches = samples[:SAMPLES].reshape(-1, case.batch or 2, *case.shape)
    np.savez_compressed(path, x=batches, y=[np.array(model(batch)) for batch in batches], form=case.form)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--integer", action="store_true")
    parser.add_argument("--random", type=int, default=0)
    parser.add_argument("--only", nargs="+", help="the names of some cases")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(options.random)
    cases = {
        f"random_{'int' * options.integer}{n}": random_case(rng, options.integer)
        for n in range(options.random)
    }
    for name, case in (cases or CASES).items():
        if (case.form == "int8") == options.integer and name in (options.only or [name]):
            try:
                make(options.folder / name, case, rng)
            except Exception as error:
                print(f"{name} could not be converted: {error!r:.300}", flush=True)


if __name__ == "__main__":
    main()
