"""Saves models with Keras 2 and 3, and what Keras predicts for them. It needs TensorFlow and `tf_keras`.

With no arguments it writes `models.zip` beside itself, for the tests; `TIMLPY_TEST_DATA` must be set.
`make.py OUT.zip COUNT` adds COUNT random models in each format. The tests take that file instead if
`TIMLPY_KERAS_MODELS` names it.
"""

import io
import math
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import keras as keras3
import numpy as np
import tf_keras as keras2

FORMATS = [(keras2, "h5"), (keras2, "keras"), (keras3, "h5"), (keras3, "keras")]
FUNCTIONS = ["linear", "relu", "relu6", "elu", "selu", "sigmoid", "hard_sigmoid", "tanh", "softplus"]
FUNCTIONS += ["softsign", "swish", "gelu", "mish", "softmax", "log_softmax", "leaky_relu"]
AUGMENTATIONS = ["Shear", "Perspective", "Height", "Width", "Hue", "Saturation", "ColorJitter", "Invert"]
AUGMENTATIONS += ["ColorDegeneration", "Grayscale", "Posterization", "Sharpness", "GaussianBlur", "Erasing"]
MODELS = []
KEPT = Path(__file__).with_name("models.zip")


def in_formats(*indices):
    """The formats that the tests keep."""
    return lambda build: MODELS.append((build, indices)) or build


@in_formats(0, 3)
def classifier(k, L):
    return k.Sequential(
        [
            k.Input((11, 10, 3), name="image"),
            L.Rescaling(0.5, offset=-0.25),
            L.Conv2D(4, 3, strides=2, padding="same", use_bias=False, name="stem", trainable=False),
            L.BatchNormalization(momentum=0.9, name="norm"),
            L.ReLU(6),
            L.ZeroPadding2D(((0, 1), (1, 1))),
            L.DepthwiseConv2D(3, depth_multiplier=2, activation="hard_sigmoid"),
            L.AveragePooling2D(2, padding="same"),
            L.Flatten(),
            L.Dropout(0.25, name="drop"),
            L.Dense(3, activation="softmax", name="classes"),
        ]
    )


@in_formats(0, 3)
def preprocessing(k, L):
    x = k.Input((13, 10, 3))
    y = L.CenterCrop(10, 9)(x)
    for name in AUGMENTATIONS:
        if hasattr(L, f"Random{name}"):
            y = getattr(L, f"Random{name}")(*{"Posterization": [4], "ColorJitter": []}.get(name, [0.5]))(y)
    sizes = [(4, 6, "bilinear"), (13, 11, "bilinear"), (4, 6, "nearest"), (15, 11, "nearest")]
    return k.Model(x, [L.Resizing(*each)(y) for each in sizes])


@in_formats(1, 2)
def images(k, L):
    x = k.Input((3, 7, 6))
    y = L.Conv2D(4, (2, 3), padding="same", data_format="channels_first", activation="selu")(x)
    flat = L.Flatten(data_format="channels_first")(y)
    y = L.Permute((2, 3, 1))(y)
    y = L.SeparableConv2D(4, 3, strides=2, padding="same", depth_multiplier=2)(y)
    y = L.Conv2DTranspose(4, (3, 2), strides=(2, 3), padding="same")(L.PReLU(shared_axes=[1, 2])(y))
    y = L.UpSampling2D((2, 1), interpolation="bilinear")(L.Cropping2D(((1, 2), (3, 0)))(y))
    gate = L.Dense(4, activation="sigmoid")(L.GlobalAveragePooling2D()(y))
    y = L.Dense(2)(L.GroupNormalization(2)(L.Multiply()([y, gate])))
    return k.Model(x, [L.LayerNormalization(axis=[1, 3])(y), flat])


@in_formats(0, 3)
def sequences(k, L):
    x = k.Input((6, 3))
    y = L.Conv1D(4, 3, padding="causal", dilation_rate=2)(L.Normalization()(x))
    y = L.Bidirectional(L.GRU(3, return_sequences=True))(y)
    y = L.GRU(3, return_sequences=True, reset_after=False, go_backwards=True)(y)
    last, output, cell = L.LSTM(3, return_state=True)(y)
    y = L.LSTM(3, return_sequences=True, activation="relu")(
        L.RepeatVector(4)(last), initial_state=[cell, output]
    )
    y = L.RNN(L.GRUCell(2), return_sequences=True)(L.SimpleRNN(2, return_sequences=True)(y))
    return k.Model(x, L.TimeDistributed(L.Dense(2))(y))


@in_formats(1)
def hard_gates(k, L):
    x = k.Input((4, 3))
    hard = {"recurrent_activation": "hard_sigmoid", "return_sequences": True}
    y = L.GRU(3, reset_after=False, go_backwards=True, **hard)(L.LSTM(3, **hard)(x))
    return k.Model(x, L.Bidirectional(L.GRU(2, activation="relu", return_state=True), merge_mode=None)(y))


@in_formats(2)
def stateful(k, L):
    x = k.Input((2, 3), batch_size=3)
    return k.Model(x, L.GRU(2, stateful=True)(L.LSTM(4, stateful=True, return_sequences=True)(x)))


@in_formats(1, 2, 3)
def shared_across_models(k, L):
    """Keras 2 writes a wrong graph for this into an .h5 file, and can't read that itself."""
    shared = L.Dense(3, name="shared")
    inner, x = k.Sequential([k.Input((3,)), L.Dense(3), shared, L.Dense(3)]), k.Input((3,))
    return k.Model(x, L.Dense(2)(inner(shared(x))))


@in_formats(0, 1, 2, 3)
def nested(k, L):
    inner = k.Input((4,))
    y = L.BatchNormalization()(L.Dense(4, trainable=False)(inner))
    base = k.Model(inner, [L.Dense(4, name="twice")(y), L.Dense(4)(y)], name="base")
    head = k.Sequential([k.Input((4,)), L.BatchNormalization(), L.Dense(4, name="inside")], name="head")
    head.trainable = False
    left, right = k.Input((4,), name="left"), k.Input((4,), name="right")
    (a, b), (c, d) = base(left), base(L.Dense(4)(right))
    y = L.Concatenate()([L.Average()([a, b, c]), L.Minimum()([a, d]), L.Dot(1, normalize=True)([b, d])])
    return k.Model([left, right], [L.Dense(2, name="first")(y), head(L.Subtract()([c, b]))])


@in_formats(3)
def frames(k, L):
    each = k.Sequential(
        [k.Input((5, 4, 2)), L.Conv2D(3, 3, 2, "same"), L.BatchNormalization(), L.MaxPooling2D()]
    )
    x = k.Input((3, 40))
    y = L.TimeDistributed(each)(L.Reshape((3, 5, 4, 2))(x))
    return k.Model(x, L.LSTM(2)(L.TimeDistributed(L.Flatten())(y)))


@in_formats(0, 3)
def operators(k, L):
    x, other = k.Input((5,), name="x"), k.Input((5,), name="other")
    y = L.Dense(5, activation=L.ReLU(2.0, 0.1))(x)
    y = y * L.ReLU(6)(y + 3.0) * (1 / 6) - other / 2.0
    return k.Model({"x": x, "other": other}, {"speed": L.Dense(1)(y), "angle": L.Dense(2)(1.0 - y)})


@in_formats(0, 3)
def with_lambda(k, L):
    layers = [L.Dense(3, name="before"), L.Lambda(lambda x: x * 2, name="twice"), L.Dense(2)]
    return k.Sequential([k.Input((4,)), *layers])


class Dense(keras3.layers.Dense):
    """A layer of the user's own, under a name of Keras's."""

    def call(self, x):
        return -super().call(x)


@in_formats(3)
def with_custom(k, L):
    if k is keras3:
        return k.Sequential([k.Input((4,)), L.Dense(3, name="before"), Dense(2, name="mine")])


@in_formats(0, 3)
def with_masking(k, L):
    return k.Sequential([k.Input((4, 2)), L.Dense(3, name="before"), L.Masking(name="mask"), L.LSTM(2)])


class RandomModel:
    def __init__(self, k, seed):
        self.k, self.L, self.rng = k, k.layers, np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, most=4, rank=None, least=1):
        if rank:
            return tuple(self.size(most, least=least) for _ in range(rank))
        return int(self.rng.integers(least, most + 1))

    def flag(self):
        return self.one(False, True)

    def window(self, rank):
        L, layout = self.L, {"data_format": self.one("channels_last", "channels_last", "channels_first")}
        stride = self.size(3)
        common = layout | {"padding": self.one("valid", "same")}
        conv = common | {"activation": self.one(*FUNCTIONS), "use_bias": self.flag()}
        conv |= self.one({"strides": stride}, {"dilation_rate": self.size(2, rank)}, {})
        causal = self.one({}, {"padding": "causal"}) if rank == 1 else {}
        kernel, sides = self.size(4, rank), [self.size(2, 2, 0) for _ in range(rank)]

        def named(name):
            return getattr(L, name.format(f"{rank}D"))

        if rank == 1:
            sides, spatial, factors, smooth = sides[0], {}, self.size(3), {}
        else:
            spatial, factors, smooth = (
                layout,
                self.size(3, 2),
                {"interpolation": self.one("nearest", "bilinear")},
            )
        extra = self.one({}, {"output_padding": self.size(stride - 1, least=0)})
        return self.one(
            lambda: named("Conv{}")(self.size(), kernel, **conv | causal),
            lambda: named("Conv{}")(4, kernel, groups=2, **conv),
            lambda: named("SeparableConv{}")(self.size(), kernel, depth_multiplier=self.size(2), **conv),
            lambda: named("DepthwiseConv{}")(kernel, depth_multiplier=self.size(2), **conv),
            lambda: named("Conv{}Transpose")(self.size(), kernel, **conv | extra),
            lambda: named(self.one("MaxPooling{}", "AveragePooling{}"))(
                kernel, self.one(None, stride), **common
            ),
            lambda: named(self.one("GlobalMaxPooling{}", "GlobalAveragePooling{}"))(
                keepdims=self.flag(), **layout
            ),
            lambda: named(self.one("ZeroPadding{}", "Cropping{}"))(tuple(sides), **spatial),
            lambda: named("UpSampling{}")(factors, **spatial, **smooth),
            lambda: named("SpatialDropout{}")(0.2),
        )()

    def recurrent(self, x):
        L, kind, units = self.L, self.one("LSTM", "GRU", "SimpleRNN"), self.size()
        options = {
            key: self.flag() for key in ("return_sequences", "go_backwards", "return_state", "use_bias")
        }
        options["activation"] = self.one("tanh", "tanh", "tanh", "relu", "sigmoid", "softsign")
        if kind != "SimpleRNN":
            options["recurrent_activation"] = self.one("sigmoid", "sigmoid", "hard_sigmoid")
        if kind == "GRU":
            options["reset_after"] = self.flag()
        layer, states = getattr(L, kind)(units, **options), 2 if kind == "LSTM" else 1
        if self.flag():
            options["go_backwards"] = False
            layer = getattr(L, kind)(units, **options)
            layer, states = L.Bidirectional(layer, self.one("concat", "sum", "mul", "ave", None)), 2 * states
        if self.flag():
            return layer(x)
        return layer(x, initial_state=[L.Dense(units)(L.Flatten()(x)) for _ in range(states)])

    def anywhere(self, shape):
        L, rank = self.L, len(shape)
        axis, affine = self.one(-1, self.size(rank)), {"center": self.flag(), "scale": self.flag()}
        axes = sorted({self.size(rank), self.size(rank)})
        return self.one(
            lambda: L.Dense(self.size(5), activation=self.one(*FUNCTIONS), use_bias=self.flag()),
            lambda: L.BatchNormalization(axis, trainable=self.flag(), **affine),
            lambda: L.LayerNormalization(self.one(axis, axes), **affine),
            lambda: L.GroupNormalization(self.one(1, 2, -1), axis, **affine),
            lambda: self.one(L.UnitNormalization(axis), L.Normalization(self.one(axis, axes, None))),
            lambda: self.one(L.Rescaling(0.7, 0.2), L.Normalization(None, 0.5, 2.0, invert=self.flag())),
            lambda: self.one(
                L.Activation(self.one(*FUNCTIONS)), L.LeakyReLU(0.1), L.ELU(0.5), L.Softmax(axis)
            ),
            lambda: self.one(
                L.ReLU(self.one(None, 1.5), self.one(0.0, 0.3)), L.PReLU(shared_axes=axes), L.PReLU()
            ),
            lambda: self.one(L.Dropout(0.3), L.GaussianNoise(0.1), L.GaussianDropout(0.1)),
            lambda: L.Permute([int(each) + 1 for each in self.rng.permutation(rank)]),
            lambda: L.Reshape(self.one((-1, shape[-1]), (shape[0], -1), (1, -1, shape[0]), (*shape, 1)[-3:])),
            lambda: self.one(L.Flatten(self.one("channels_last", "channels_first")), L.RepeatVector(3)),
        )()

    def layer(self, shape):
        return self.window(len(shape) - 1) if len(shape) > 1 and self.flag() else self.anywhere(shape)

    def grown(self, x, earlier, depth):
        L, shape, choice = self.L, tuple(x.shape[1:]), self.rng.random()
        if choice < 0.15:
            other = self.one(*(each for each in earlier if tuple(each.shape[1:]) == shape))
            other = self.one(other, L.Dense(shape[-1])(L.Flatten()(other)))
            merges = L.Add(), L.Subtract(), L.Multiply(), L.Average(), L.Maximum(), L.Minimum()
            more = L.Concatenate(self.size(len(shape))), L.Dot(-1, normalize=self.flag())
            return self.one(*merges, *more)([x, other])
        if choice < 0.4 and len(shape) == 2:
            return self.recurrent(x)
        if 0.4 < choice < 0.5 and len(shape) > 1:
            layer = self.layer(shape[1:])
            if not any(word in type(layer).__name__ for word in ("Transpose", "GroupNorm")):
                return L.TimeDistributed(layer)(x)
        if 0.5 < choice < 0.62 and depth < 2:
            layer = self.model(shape, depth + 1)
            layer.trainable = self.one(True, True, False) and layer.trainable
        else:
            layer = self.layer(shape)
        y = layer(x)
        is_twice = not isinstance(y, (list, tuple)) and self.rng.random() < 0.15
        return L.Add()([y, layer(L.Activation("tanh")(x))]) if is_twice else y

    def model(self, shape=None, depth=0):
        shape = shape or self.one(
            self.size(9, 3), self.size(9, 3), self.size(7, 2), self.size(7, 2), self.size(6, 1)
        )
        tensors, outputs, layers = [self.k.Input(shape)], [], []
        is_sequential = self.rng.random() < 0.25
        while len(tensors) < (3 if depth else 8):
            x = tensors[-1]
            try:
                layer = self.layer(tuple(x.shape[1:])) if is_sequential else None
                y = layer(x) if is_sequential else self.grown(x, tensors, depth)
            except (ValueError, TypeError, IndexError):  # the layer does not fit
                continue
            y, *others = y if isinstance(y, (list, tuple)) else [y]
            sizes = tuple(y.shape[1:])
            if 1 <= len(sizes) <= 3 and None not in sizes and min(sizes) > 0 and math.prod(sizes) < 2000:
                tensors.append(y)
                layers.append(layer)
                outputs += others
        if is_sequential:
            return self.k.Sequential([self.k.Input(shape), *layers])
        return self.k.Model(tensors[0], [tensors[-1], *outputs] if outputs else tensors[-1])


def save(archive, name, k, model, suffixes):
    """The model with random weights, two batches of inputs, and its outputs for one after the other."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        values = rng.normal(size=weight.shape) / math.sqrt(math.prod(weight.shape[:-1]))
        if "count" not in weight.name:
            weight.assign((np.abs(values) + 0.3 if "variance" in weight.name else values).astype(np.float32))
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    arrays = {}
    for call in range(2):
        xs = [rng.normal(size=(3, *x.shape[1:])).astype(np.float32) for x in model.inputs]
        given = dict(zip(sorted(model.input), xs, strict=True)) if name == "operators" else xs
        ys = model(given[0] if len(xs) == 1 else given, training=False)
        arrays |= {f"x{call}_{place}": x for place, x in enumerate(xs)}
        arrays |= {f"y{call}_{place}": np.asarray(y) for place, y in enumerate(keras3.tree.flatten(ys))}
    results = io.BytesIO()
    np.savez(results, **arrays)
    stem = f"{name}_keras{2 if k is keras2 else 3}"
    archive.writestr(f"{stem}.npz", results.getvalue())
    for suffix in suffixes:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, f"{stem}.{suffix}")
            model.save(path)
            archive.write(path, os.path.basename(path))


def save_outside_results(archive):
    """What Keras predicts with other people's files, for seeded inputs."""
    for path in sorted(Path(os.environ["TIMLPY_TEST_DATA"], "keras").iterdir()):
        model, results = keras2.models.load_model(path, compile=False), io.BytesIO()
        np.save(results, model(np.random.default_rng(0).random((3, *model.input_shape[1:]), np.float32)))
        archive.writestr(f"{path.name}.npy", results.getvalue())


def main(path=KEPT, count=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        save_outside_results(archive)
        for k in (keras2, keras3):
            for build, indices in MODELS:
                suffixes = [FORMATS[i][1] for i in indices if FORMATS[i][0] is k]
                if suffixes and (model := build(k, k.layers)):
                    save(archive, build.__name__, k, model, suffixes)
            for seed in range(int(count or 0)):
                try:
                    save(archive, f"random{seed}", k, RandomModel(k, seed).model(), ["keras", "h5"])
                except Exception as error:  # Keras builds some models that it can't run or save
                    print(k.__name__, seed, repr(error)[:150])


if __name__ == "__main__":
    main(*sys.argv[1:])
