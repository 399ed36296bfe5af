import dataclasses
import io
import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import timlpy as tl
import timlpy.models
from timlpy._support.text import printable

PARTS = ("parameters", "gradients", "optimizer_state", "activations", "scratch")
AWKWARD_NAMES = ["<script>alert(1)</script>", "a&b\"'", "\x1b[2J\r\n", r"$\notacommand{$", "\udc80"]


def lenet_report(**options):
    return timlpy.models.lenet(max_batch_size=64, threads=2, **options).memory(training=True)


def renamed(report, name):
    return dataclasses.replace(
        report,
        layers=[{**layer, "name": name} for layer in report.layers],
        placements=tuple(placement._replace(name=name) for placement in report.placements),
        trades=(f"recomputed {name}",),
    )


def words_after(text, start):
    return next(line for line in text.splitlines() if line.startswith(start)).split()[1:]


def labels(axes):
    return {text.get_text().strip(): text for text in axes.texts if ": " in text.get_text()}


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pyplot
    pyplot.close("all")


def number(word):
    return int(word.replace(",", ""))


def test_text_leads_with_the_planned_total_and_ends_with_a_row_a_layer():
    report = dataclasses.replace(lenet_report(), measured=1_234_567)
    text = str(report)
    assert text.splitlines()[0].endswith(f": {report.planned / 2**20:.1f} MiB planned")
    totals = {"planned": report.planned, "least budget": report.minimum, "measured": 1_234_567}
    for name, size in (totals | {"TI-style estimate": report.estimate}).items():
        assert number(words_after(text, name)[-1]) == size
    cells = ["20x24x24", "520", "2,949,120", "2,951,200", "2,080", f"{report.layers[1]['planned']:,}"]
    assert words_after(text, "conv1")[:6] == cells
    starts = [text.index(f"\n{name} ") for name in ("total", *PARTS, *(row["name"] for row in report.layers))]
    assert starts == sorted(starts)
    (marked,) = (line.split() for line in text.splitlines() if line.endswith("<- peak"))
    assert number(marked[-3]) == max(row["planned"] for row in report.layers)


@pytest.mark.parametrize("training", [False, True])
def test_the_ti_style_columns_add_up_to_the_estimate(training):
    report = timlpy.models.lenet().memory(training=training)
    rows = [words_after(str(report), row["name"] + " ")[2 : 4 + training] for row in report.layers]
    assert sum(number(cell) for row in rows for cell in row) == report.estimate
    assert "measured" not in str(report)


def test_a_c_file_has_its_ram_by_layer_and_its_least_ram():
    net = timlpy.models.lenet()
    report = net.memory(target="cortex-m4", ram="1 MiB")
    text = str(report)
    assert text.splitlines()[0].partition(": ")[2].startswith(f"{report.working / 2**10:.1f} KiB of RAM")
    assert number(words_after(text, "least RAM")[-1]) == report.minimum < report.working
    assert number(words_after(text, "input1")[2]) == 4 * 28 * 28
    assert number(words_after(text, "conv1")[2]) >= 4 * (28 * 28 + 20 * 24 * 24)
    assert net.memory(target="cortex-m4", ram=report.minimum).working == report.minimum


def test_multiply_adds_by_layer():
    layers = [
        tl.Input((4, 9, 8), mean=np.ones((4, 9, 8))),
        tl.Conv(6, 3, stride=2, padding=1, groups=2),
        tl.BatchNorm(),
        tl.ConvTranspose(3, 2, stride=2),
        tl.Reshape((10, 24)),
        tl.Conv(5, 3),
        tl.LSTM(7, sequence=True),
        tl.Linear(4),
        tl.GRU(3),
        tl.Linear(2),
    ]
    images = [0, 5 * 4 * 6 * 9 * 2, 0, 5 * 4 * 6 * 3 * 4, 0]
    sequences = [8 * 5 * 3 * 24, 8 * 4 * 7 * (5 + 7), 8 * 7 * 4, 8 * 3 * 3 * (4 + 3), 3 * 2]
    net = tl.Network(layers, loss="mse")
    for options in {}, {"training": True}, {"target": "cortex-m4", "dtype": "int8"}:
        report = net.memory(**options)
        assert [row["macs"] for row in report.layers] == images + sequences
        assert report.macs == report.to_dict()["macs"] == sum(images + sequences)
    assert f"Multiply-adds a sample: {report.macs:,}" in str(report)


@pytest.mark.parametrize("name", ["lenet", "row_lstm", "cifar10_quick"])
def test_a_float_network_is_forecast_as_it_would_be_quantised(name):
    net = getattr(timlpy.models, name)(seed=0)
    x = np.random.default_rng(0).random((4, *net.layers[0]._raw_shape), np.float32)
    small = net.quantize(x, tolerance=None)
    for options in {}, {"target": "cortex-m4"}, {"target": "cortex-m0plus", "input_dtype": "uint8"}:
        forecast, real = net.memory(dtype="int8", **options), small.memory(dtype=np.int8, **options)
        assert forecast.working == real.working
        assert forecast.read_only == real.read_only < net.memory(**options).read_only / 2
    assert net.dtype == "float32"
    with pytest.raises(ValueError, match="dtype"):
        net.memory(dtype="int4")


def most_alive(report):
    times = range(max(each.last for each in report.placements) + 1)
    return max(sum(each.size for each in report.placements if each.first <= t <= each.last) for t in times)


@pytest.mark.parametrize("name", ["lenet", "row_lstm", "resnet18"])
@pytest.mark.parametrize("training", [False, True])
def test_the_highest_layer_has_the_most_bytes_that_are_ever_alive(name, training):
    report = getattr(timlpy.models, name)(max_batch_size=6, threads=2).memory(training=training)
    planned = [row["planned"] for row in report.layers]
    # Buffers are padded to their alignment, which their boxes leave out.
    assert 0 <= max(planned) - most_alive(report) <= 128 * len(report.placements)
    assert report.parameters + report.optimizer_state < min(planned) < max(planned) <= report.planned


def test_a_layer_counts_what_is_alive_while_it_runs():
    layers = [tl.Input((16, 64, 64)), tl.Pooling(2), tl.Pooling(2), tl.Conv(16, 1), tl.Nonlinear("relu")]
    report = tl.Network(layers, max_batch_size=1, threads=1).memory()
    planned = {row["name"]: row["planned"] - report.parameters for row in report.layers}
    assert planned["pooling1"] == 4 * 16 * (64 * 64 + 32 * 32)
    assert planned["pooling2"] == 4 * 16 * (32 * 32 + 16 * 16)
    assert planned["nonlinear1"] == planned["conv1"]  # which applies it


def test_an_lstm_counts_its_gates():
    report = tl.Network([tl.Input((60, 3)), tl.LSTM(32)], max_batch_size=1).memory(training=True)
    row = report.layers[1]
    assert row["forward_memory"] == 128
    assert row["planned"] > report.parameters + report.optimizer_state + 4 * 60 * 4 * 32


@pytest.mark.parametrize(("training", "changing"), [(False, 0), (True, 4 * 16 * (32 + 1))])
def test_read_only_is_the_weights_that_do_not_train(training, changing):
    net = tl.Network([tl.Input((8,)), tl.Linear(32), tl.Linear(16)])
    net["linear1"].trainable = False
    report = net.memory(training=training)
    assert report.read_only == 4 * (32 * (8 + 1) + 16 * (32 + 1)) - changing
    assert report.read_only + report.working == report.planned


def test_the_report_says_what_a_budget_cost():
    free = lenet_report()
    assert "Budget" not in str(free)
    assert "Traded: nothing" in str(lenet_report(memory_budget="1 GiB"))
    tight = lenet_report(memory_budget=free.planned - 1)
    assert tight.to_dict()["trades"]
    for trade in tight.to_dict()["trades"]:
        assert f"Traded: {trade}" in str(tight)


def test_to_dict_survives_json_and_is_a_copy():
    report = lenet_report()
    data = report.to_dict()
    assert json.loads(json.dumps(data)) == data
    assert sum(data[part] for part in PARTS) == data["planned"] == report.planned
    assert data["minimum"] == report.minimum < report.planned
    assert (data["estimate"], data["measured"]) == (report.estimate, None)
    assert sum(layer["parameter_count"] for layer in data["layers"]) == 431_080
    data["layers"][0]["name"] = "changed"
    assert report.layers[0]["name"] != "changed"


def test_the_notebook_table_has_the_cells_of_the_text():
    report = lenet_report()
    rows = ElementTree.fromstring(report._repr_html_()).iter("tr")
    in_html = [" ".join(cell.text or "" for cell in row).split() for row in rows]
    in_text = [line.split() for line in str(report).splitlines()[1:] if line.strip("- ")]
    assert in_html == in_text


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names_stay_plain_text(name):
    report = renamed(lenet_report(), name)
    assert all(line.isprintable() for line in str(report).split("\n"))
    page = ElementTree.fromstring(report._repr_html_())
    assert {element.tag for element in page.iter()} == {
        "div",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert page.findall("table")[-1].find(".//td").text == printable(name)


@pytest.mark.parametrize("name", AWKWARD_NAMES[2:], ids=ascii)
def test_names_stay_plain_text_in_the_plot(pyplot, name):
    figure = renamed(lenet_report(), name).plot()
    figure.savefig(io.BytesIO(), format="png", dpi=30)  # a name read as a formula would fail to draw
    assert {label.rpartition(": ")[0] for label in labels(figure.axes[0])} == {printable(name)}


def test_the_plot_has_a_box_a_buffer_and_the_three_lines(pyplot):
    report = lenet_report(memory_budget="12 MiB")
    (axes,) = report.plot().axes
    lines = {line.get_label().split(":")[0]: line.get_ydata()[0] * 2**20 for line in axes.lines}
    assert lines == {"planned": report.planned, "TI-style estimate": report.estimate, "budget": 12 * 2**20}
    assert axes.get_ylim()[1] * 2**20 > max(lines.values())

    drawn = [
        (boxes.get_label().split(":")[0], *(path.get_extents().bounds * np.array([1, 2**20, 1, 2**20])))
        for boxes in axes.collections
        for path in boxes.get_paths()
    ]
    placed = [(p.kind, p.first, p.offset, p.last + 1 - p.first, p.size) for p in report.placements]
    assert sorted(drawn) == sorted(placed)
    assert len({tuple(boxes.get_facecolor()[0]) for boxes in axes.collections}) == len(axes.collections)


def test_buffers_fill_most_of_the_plot_under_a_far_larger_estimate(pyplot):
    report = lenet_report()
    (axes,) = dataclasses.replace(report, estimate=500 * report.planned).plot().axes
    _, height = (axes.transData + axes.transAxes.inverted()).transform((0, report.planned / 2**20))
    assert 0.6 < height < 1


def test_a_near_budget_is_to_scale_under_a_far_estimate(pyplot):
    report, step = lenet_report(), 2**18
    (axes,) = (
        dataclasses.replace(report, estimate=500 * report.planned, budget=report.planned + step).plot().axes
    )
    below, planned, budget = (
        axes.transData.transform((0, (report.planned + more) / 2**20))[1] for more in (-step, 0, step)
    )
    assert budget - planned == pytest.approx(planned - below)


def test_weights_crowd_out_neither_the_buffers_nor_their_labels(pyplot):
    report = timlpy.models.alexnet(max_batch_size=2, threads=1).memory(training=True)
    weights = report.parameters + report.optimizer_state
    assert weights > 0.9 * report.planned
    (axes,) = (chart := report.plot()).axes
    chart.draw_without_rendering()
    floor, top = (
        (axes.transData - axes.transAxes).transform((0, y / 2**20))[1] for y in (weights, report.planned)
    )
    assert top - floor > 0.5

    named = labels(axes)
    assert len(named) >= 5
    for label, text in named.items():
        time, offset = text.xy[0], text.xy[1] * 2**20
        (under,) = (
            p for p in report.placements if p.first < time < p.last + 1 and 0 < offset - p.offset < p.size
        )
        assert label.startswith(f"{under.name}: ") and under.offset >= weights
    alive = [p for p in report.placements if p.first < time < p.last + 1]
    assert sum(p.size for p in alive) == most_alive(report)
    largest = max((p for p in alive if p.offset >= weights), key=lambda p: p.size)
    assert any(label.startswith(f"{largest.name}: ") for label in named)
    assert np.diff(sorted(text.get_position()[1] for text in named.values())).min() > 0.03


def test_a_network_of_an_input_alone_is_shown_in_every_form(pyplot):
    report = tl.Network([tl.Input((3, 256, 256), crop=227)], max_batch_size=10).memory()
    assert "6,183,480" in str(report)
    assert "786,432" in report._repr_html_()
    report.plot().savefig(io.BytesIO(), format="png", dpi=30)


def test_plot_names_its_extra_when_matplotlib_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"timlpy\[plot\]"):
        lenet_report().plot()
