"""Made the ONNX files beside it, with tf2onnx 1.17 and TensorFlow 2.22. The weights are random.

python export.py keras                             # Keras 3.16
TF_USE_LEGACY_KERAS=1 python export.py tf_keras    # Keras 2
"""

import functools
import importlib
import sys
from pathlib import Path

import numpy as np
import tf2onnx

keras = importlib.import_module(sys.argv[1])
L = keras.layers


def squeeze_excite(x):
    gate = L.Dense(8, activation="sigmoid")(L.Dense(2, activation="relu")(L.GlobalAveragePooling2D()(x)))
    return L.Multiply()([x, L.Reshape((1, 1, 8))(gate)])


def merges(x):
    arms = L.Add()([x, L.Conv2D(4, 3, padding="same")(x)]), L.Average()([x, L.ReLU()(x)])
    return L.Concatenate()([*arms, L.Subtract()([x, L.Dense(4)(x)])])


MODELS = {
    "classifier": [
        *(
            keras.Input((12, 10, 3)),
            L.Rescaling(0.5, -0.5),
            L.Conv2D(8, 3, padding="same", activation="relu"),
        ),
        *(L.BatchNormalization(), L.MaxPooling2D(3, 2, "same"), L.Conv2D(4, 2, 2, padding="same")),
        *(L.AveragePooling2D(2, 1, "same"), L.Dropout(0.2), L.Flatten(), L.Dense(3, activation="softmax")),
    ],
    "mobile": [
        *(
            keras.Input((12, 10, 3)),
            L.ZeroPadding2D(((0, 1), (0, 1))),
            L.SeparableConv2D(8, 3, 2),
            L.ReLU(6.0),
        ),
        *(L.DepthwiseConv2D(3, padding="same", dilation_rate=2), L.Activation("swish"), squeeze_excite),
        *(L.Conv2D(4, 1, activation="hard_sigmoid"), merges, L.PReLU(shared_axes=[1, 2]), L.Cropping2D(1)),
    ],
    "conv1d": [
        *(keras.Input((16, 3)), L.Conv1D(4, 3, padding="causal", activation="relu"), L.MaxPooling1D(2)),
        *(L.Conv1D(4, 3, padding="same", dilation_rate=2), L.GlobalAveragePooling1D(), L.Dense(2)),
    ],
    "bidirectional": [
        *(keras.Input((7, 5)), L.Bidirectional(L.LSTM(4, return_sequences=True))),
        *(L.Bidirectional(L.LSTM(3)), L.Dense(2)),
    ],
    "autoencoder": [
        *(keras.Input((7, 5)), L.LSTM(4, go_backwards=True), L.RepeatVector(3)),
        *(L.LSTM(2, return_sequences=True), L.TimeDistributed(L.Dense(2))),
    ],
}

rng = np.random.default_rng(0)
for name, (source, *layers) in MODELS.items():
    model = keras.Model(source, functools.reduce(lambda x, layer: layer(x), layers, source))
    model.set_weights([values + rng.uniform(0, 0.2, values.shape) for values in model.get_weights()])
    path = str(Path(__file__).with_name(f"{sys.argv[1]}_{name}.onnx"))
    if sys.argv[1] == "tf_keras":
        tf2onnx.convert.from_keras(model, output_path=path)
    else:
        model(np.zeros((1, *source.shape[1:]), np.float32))
        model.export(path, format="onnx", verbose=False)
