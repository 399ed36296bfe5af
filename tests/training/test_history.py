import pytest

from timlpy._training.history import History


@pytest.fixture(autouse=True)
def no_window():
    pytest.importorskip("matplotlib").use("agg")
    yield
    pytest.importorskip("matplotlib.pyplot").close("all")


def curves(history):
    return {
        axes.get_ylabel(): {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
        for axes in history.plot().axes
    }


def test_every_list_is_a_curve():
    assert curves(History([2, 1], [0.25, 0.5], [3, 4], [0.125, 0.75])) == {
        "loss": {"training": [[1, 2], [2, 1]], "validation": [[1, 3], [2, 4]]},
        "accuracy": {"training": [[1, 0.25], [2, 0.5]], "validation": [[1, 0.125], [2, 0.75]]},
    }


@pytest.mark.filterwarnings("error")
def test_empty_lists_are_left_out():
    assert curves(History(loss=[2])) == {"loss": {"training": [[1, 2]]}}
    assert curves(History()) == {"loss": {}}
