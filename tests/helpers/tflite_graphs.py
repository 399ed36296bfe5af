"""Small .tflite files, made with LiteRT's own classes, as converters would write them."""

import numpy as np
import pytest

flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU_N1_TO_1, RELU6, TANH = range(1, 5)
_OPTIONS = {name.upper(): name for name in vars(schema.BuiltinOptions)}
_SHARED_OPTIONS = {"MEAN": "REDUCER", "SUM": "REDUCER", "REDUCE_MAX": "REDUCER", "REDUCE_MIN": "REDUCER"}
_SHARED_OPTIONS |= {"REDUCE_PROD": "REDUCER", "L2_NORMALIZATION": "L2NORM"}
_SHARED_OPTIONS |= dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"), "POOL2D")


class Index(int):
    """Of a tensor."""


class Graph:
    """`g.CONV_2D(x, weights, bias, shape=..., strideH=1)` adds an operator. Arrays become constants.

    With `integer`, maps get random scales, and weights are int8. The maps are too, unless it is "int16".
    """

    def __init__(self, *shape, integer=False, seed=0, **first):
        self.rng, self.integer = np.random.default_rng(seed), integer
        self.maps = integer if isinstance(integer, str) else "int8" if integer else "float32"
        self.biases = "int64" if integer == "int16" else "int32"
        self.weight_bits = 8
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.x = self.input(shape, name="x", **first)

    def __getitem__(self, index):
        return self.graph.tensors[index]

    def tensor(self, shape, dtype=None, numbers=None, name=None, axis=0, **fields):
        """`numbers` are scales and zero points."""
        tensor, dtype = schema.TensorT(), dtype or self.maps
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, str(dtype).upper())
        tensor.name = name or f"t{len(self.graph.tensors)}"
        if dtype == "int8" and numbers is None:
            numbers = self.rng.uniform(0.02, 0.06), self.rng.integers(-40, 40)
        if dtype == self.maps == "int16" and numbers is None:
            numbers = self.rng.uniform(0.02, 0.06) / 256, 0
        if numbers:
            tensor.quantization = stored = schema.QuantizationParametersT()
            stored.scale, stored.quantizedDimension = np.float32(numbers[0]).ravel(), axis
            stored.zeroPoint = np.full(len(stored.scale), numbers[1], np.int64)
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return Index(len(self.graph.tensors) - 1)

    def input(self, shape, **fields):
        self.graph.inputs.append(self.tensor(shape, **fields))
        return self.graph.inputs[-1]

    def numbers(self, index):
        stored = self[index].quantization
        return stored and (stored.scale, stored.zeroPoint[0])

    def constant(self, values, shape=None, dtype=None, **fields):
        if not isinstance(values, np.ndarray):
            values = np.array(values, np.int32 if np.array(values).dtype.kind == "i" else np.float32)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        shape, buffer = values.shape if shape is None else shape, len(self.model.buffers) - 1
        return self.tensor(shape, dtype or values.dtype.name, buffer=buffer, **fields)

    def integers(self, *shape):
        """Any that a map may hold."""
        return self.rng.integers(np.iinfo(self.maps).min, np.iinfo(self.maps).max + 1, shape, self.maps)

    def nibbles(self, values, **fields):
        """An INT4 constant."""
        halves = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.uint8) & 15
        return self.constant(halves[::2] | halves[1::2] << 4, values.shape, "int4", **fields)

    def values(self, *shape, numbers=None):
        """A constant like a map."""
        if self.integer:
            return self.constant(self.integers(*shape), numbers=numbers)
        return self.constant(self.rng.standard_normal(shape, np.float32))

    def weights(self, x, *shape, axis=0, by_row=True):
        """Weights for the map `x`, and their bias."""
        count, spread = shape[axis], (shape[axis] / np.prod(shape)) ** 0.5
        if not self.integer:
            return self.constant(np.float32(self.rng.normal(0, spread, shape))), self.values(count)
        scales = np.float32(self.rng.uniform(0.5, 1, count if by_row else 1) * spread / 100)
        if self.weight_bits == 4:
            scales *= 16
            weights = self.nibbles(self.rng.integers(-8, 8, shape), numbers=(scales, 0), axis=axis)
        else:
            weights = self.constant(
                self.rng.integers(-127, 128, shape, np.int8), numbers=(scales, 0), axis=axis
            )
        most = 2000 * (256 if self.maps == "int16" else 1)
        bias = self.rng.integers(-most, most, count, self.biases)
        return weights, self.constant(bias, numbers=(scales * self.numbers(x)[0], 0))

    def op(
        self,
        kind,
        *inputs,
        shape=None,
        shapes=None,
        like=None,
        dtype=None,
        numbers=None,
        name=None,
        **options,
    ):
        """The output has the first input's shape, and the quantization of `like` or a new one."""
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(schema.BuiltinOperator, kind) else kind
        code.version = 2 if kind == "BROADCAST_TO" else 1
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [
            -1 if each is None else each if isinstance(each, Index) else self.constant(each)
            for each in inputs
        ]
        numbers = numbers if like is None else self.numbers(like)
        if shapes is None:
            shapes = [self[operator.inputs[0]].shape if shape is None else shape]
        operator.outputs = [self.tensor(each, dtype, numbers, name) for each in shapes]
        if table := _OPTIONS.get(_SHARED_OPTIONS.get(kind, kind.replace("_", "")) + "OPTIONS"):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, table + "T")()
        for key, value in options.items():
            owner = operator if hasattr(operator, key) else operator.builtinOptions
            assert hasattr(owner, key), key
            setattr(owner, key, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs if len(shapes) != 1 else operator.outputs[0]

    def __getattr__(self, kind):
        return lambda *inputs, **options: self.op(kind, *inputs, **options)

    def conv(
        self, x, channel, kernel=(3, 3), stride=(1, 1), padding=SAME, dilation=(1, 1), groups=1, **options
    ):
        batch, *area, inner = self[x].shape
        for axis in range(2):
            area[axis] = -(
                -(area[axis] - (padding == VALID) * (kernel[axis] - 1) * dilation[axis]) // stride[axis]
            )
        options |= {
            "strideH": stride[0],
            "strideW": stride[1],
            "padding": padding,
            "shape": (batch, *area, channel),
        }
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        if groups == "depthwise":
            weights = self.weights(x, 1, *kernel, channel, axis=3)
            return self.DEPTHWISE_CONV_2D(x, *weights, depthMultiplier=channel // inner, **options)
        return self.CONV_2D(x, *self.weights(x, channel, *kernel, inner // groups), **options)

    def dense(self, x, count, by_row=False, **options):
        *rows, features = self[x].shape
        weights = self.weights(x, count, features, by_row=by_row)
        return self.FULLY_CONNECTED(x, *weights, shape=(*rows, count), keepNumDims=len(rows) > 1, **options)

    def lstm_inputs(self, features, cells, outputs=None, cifg=False, peephole=False):
        def gates(*shape):
            return [
                None if cifg and not gate else self.constant(np.float32(self.rng.normal(0, 0.4, shape)))
                for gate in range(4)
            ]

        weights = [
            *gates(cells, features),
            *gates(cells, outputs or cells),
            *(gates(cells)[:3] if peephole else [None] * 3),
            *gates(cells),
        ]
        weights += [self.values(outputs, cells), self.values(outputs)] if outputs else [None, None]
        return weights, [self.tensor((1, width), isVariable=True) for width in (outputs or cells, cells)]

    def reshape(self, x, *shape):
        return self.RESHAPE(x, list(shape), shape=shape, like=x)

    def save(self, folder, *outputs):
        self.graph.outputs = list(outputs or self.graph.operators[-1].outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return folder / "model.tflite"
