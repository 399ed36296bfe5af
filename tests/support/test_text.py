import pytest
from hypothesis import given
from hypothesis import strategies as st

from timlpy._support.text import printable, table


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("conv1/3x3 reduce", "conv1/3x3 reduce"),
        ("卷积", "卷积"),
        ("\x1b[2Jconv", r"\x1b[2Jconv"),
        ("a\r\nb\tc", r"a\r\nb\tc"),
        ("\x9b31m", r"\x9b31m"),
        ("left\u202eright", r"left\u202eright"),
        ("\udc80", r"\udc80"),
    ],
)
def test_printable_spells_out_only_what_a_terminal_would_obey_or_hide(name, shown):
    assert printable(name) == shown


@given(st.lists(st.tuples(st.text(), st.text()), max_size=5))
def test_a_row_is_one_printable_line_whatever_it_holds(rows):
    lines = table(["a", "b"], rows).split("\n")
    assert len(lines) == len(rows) + 2
    assert all(line.isprintable() for line in lines)


def test_figures_align_right_and_text_left():
    assert table(["name", "bytes", "kind"], [["1st", "1,024", "conv"], ["卷积层", "-", "pooling"]]).split(
        "\n"
    ) == [
        "name    bytes  kind",
        "------  -----  -------",
        "1st     1,024  conv",
        "卷积层      -  pooling",
    ]
