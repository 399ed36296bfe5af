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


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pyplot
    pyplot.close("all")


def test_text_has_a_row_a_layer_then_the_totals_side_by_side():
    report = dataclasses.replace(lenet_report(), measured=1_234_567)
    text = str(report)
    assert words_after(text, "conv1") == ["20x24x24", "520", "2,949,120", "2,951,200", "2,080"]
    assert words_after(text, "total") == ["TI-style", "estimate", "planned", "measured"]
    assert words_after(text, "bytes") == [f"{report.estimate:,}", f"{report.planned:,}", "1,234,567"]
    starts = [text.index(f"\n{name} ") for name in (*(row["name"] for row in report.layers), "total", *PARTS)]
    assert starts == sorted(starts)


@pytest.mark.parametrize("training", [False, True])
def test_the_columns_shown_add_up_to_the_estimate(training):
    report = timlpy.models.lenet().memory(training=training)
    rows = [words_after(str(report), row["name"] + " ")[2:] for row in report.layers]
    assert sum(int(cell.replace(",", "")) for row in rows for cell in row) == report.estimate
    assert words_after(str(report), "bytes")[-1] == "-"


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
    assert (data["estimate"], data["measured"]) == (report.estimate, None)
    assert sum(layer["parameter_count"] for layer in data["layers"]) == 431_080
    data["layers"][0]["name"] = "changed"
    assert report.layers[0]["name"] != "changed"


def test_the_notebook_table_has_the_cells_of_the_text():
    report = lenet_report()
    rows = ElementTree.fromstring(report._repr_html_()).iter("tr")
    in_html = [" ".join(cell.text for cell in row).split() for row in rows]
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
    assert page.find(".//td").text == printable(name)


@pytest.mark.parametrize("name", AWKWARD_NAMES[2:], ids=ascii)
def test_names_stay_plain_text_in_the_plot(pyplot, name):
    figure = renamed(lenet_report(), name).plot()
    figure.savefig(io.BytesIO(), format="png", dpi=30)  # a name read as a formula would fail to draw
    assert {text.get_text() for text in figure.axes[0].texts} - {"not to scale"} == {printable(name)}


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
    report = lenet_report()
    (axes,) = (
        dataclasses.replace(report, estimate=500 * report.planned, budget=report.planned * 3 // 2).plot().axes
    )
    zero, planned, budget = (
        axes.transData.transform((0, share * report.planned / 2**20))[1] for share in (0, 1, 1.5)
    )
    assert (budget - zero) / (planned - zero) == pytest.approx(1.5)


def test_a_network_of_an_input_alone_is_shown_in_every_form(pyplot):
    report = tl.Network([tl.Input((3, 256, 256), crop=227)], max_batch_size=10).memory()
    assert "6,183,480" in str(report)
    assert "786,432" in report._repr_html_()
    report.plot().savefig(io.BytesIO(), format="png", dpi=30)


def test_plot_names_its_extra_when_matplotlib_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"timlpy\[plot\]"):
        lenet_report().plot()
