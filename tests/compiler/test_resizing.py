"""Which inputs a Resize takes, against PyTorch by default and ONNX Runtime in the named modes."""

import itertools

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.layer_cases.table import COORDINATES, ROUNDINGS
from helpers.reference import Trace

import timlpy as tl

# Many of these put an output exactly between two inputs, or on one, where rounding decides.
SIZES = [(inputs, {"size": outputs}) for inputs in (1, 3, 6, 7, 14) for outputs in (1, 2, 5, 7, 10, 21, 46)]
SIZES += [
    (inputs, {"scale": scale}) for inputs in (4, 5, 11) for scale in (0.25, 0.75, 1.125, 1.5, 2, 2.25, 3)
]


def resized(inputs, options):
    """A row of values, and what timlpy and the float64 reference make of it."""
    x = normal(np.random.default_rng(0), 1, 1, inputs, 1)
    extent = {key: (options[key], 1) for key in ("size", "scale") if key in options}
    net = tl.Network([tl.Input(x.shape[1:]), tl.Resize(**options | extent)], max_batch_size=1, threads=1)
    return x, extent, (net.predict(x), Trace(net, x).output)


@pytest.mark.parametrize(("method", "mode"), [("nearest", "nearest"), ("linear", "bilinear")])
def test_the_default_is_pytorch(method, mode):
    torch = pytest.importorskip("torch")
    for inputs, options in [
        *SIZES,
        *((inputs, {"scale": scale}) for inputs in (10, 30) for scale in (0.7, 1.1, 2.3)),
    ]:
        x, extent, results = resized(inputs, options | {"method": method})
        if method == "nearest" and options.get("scale") == 1.125:  # PyTorch's 1-d and 2-d kernels differ here
            continue
        expected = torch.nn.functional.interpolate(
            torch.tensor(x), extent.get("size"), extent.get("scale"), mode
        )
        for found in results:
            assert_close(found, expected.numpy(), 1e-5, f"{inputs} with {options}")


@pytest.mark.parametrize(
    ("coordinates", "rounding"), list(itertools.product(COORDINATES, (*ROUNDINGS, None)))
)
def test_a_named_mode_is_onnx_runtime(tmp_path, coordinates, rounding):
    from helpers.onnx_graphs import Graph, run

    mode = {"mode": "nearest", "nearest_mode": rounding} if rounding else {"mode": "linear"}
    settings = {"method": mode["mode"], "coordinates": coordinates, "rounding": rounding}
    graph = Graph(1, opset=11 if coordinates.startswith("tf") else 19)
    feeds, ours = {"x": np.zeros(1, np.float32)}, []
    for number, (inputs, options) in enumerate(SIZES):
        x, extent, results = resized(inputs, options | settings)
        if results[0].shape == x.shape:  # ONNX Runtime then copies, whatever the formulas say
            continue
        feeds[graph.input(f"x{number}", *x.shape)], nothing = x, np.zeros(0)
        target = (nothing, [1, 1, *extent["size"]]) if "size" in extent else ([1.0, 1.0, *extent["scale"]],)
        name = graph.Resize(
            f"x{number}", nothing, *target, coordinate_transformation_mode=coordinates, **mode
        )
        ours.append((name, results, f"{inputs} with {options}"))
    expected = run(graph.save(tmp_path, *(name for name, *_ in ours)), feeds)
    for name, results, what in ours:
        for found in results:
            assert_close(found, expected[name], 1e-5, what)
