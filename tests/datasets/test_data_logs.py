"""`datasets.read` on sensor logs, with the options that say what they hold, and `datasets.windows`."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from timlpy.datasets import read, windows
from timlpy.datasets._csv import blocks, text
from timlpy.errors import FormatError

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*left out columns")

X = np.float32([[0.5, 10, -1], [1.5, 20, -2], [2.5, 30, -3], [3.5, 40, -4], [4.5, 50, -5], [5.5, 60, -6]])
ACTIVITIES = ["walk", "walk", "sit", "sit", "walk", "walk"]
Y = np.array([1, 1, 0, 0, 1, 1])
LINES = ["time,x,y,z,activity"] + [
    f"2024-05-01T10:00:0{row},{x:g},{y:g},{z:g},{ACTIVITIES[row]}" for row, (x, y, z) in enumerate(X)
]
LOG = "\n".join(LINES) + "\n"
UNLABELLED = "".join(line.rpartition(",")[0] + "\n" for line in LINES)


@pytest.fixture
def table(tmp_path):
    def table(content, **options):
        (tmp_path / "log.csv").write_text(content)
        return read(tmp_path / "log.csv", **options)

    return table


def assert_holds(found, x, y):
    assert_array_equal(found[0], x, strict=True)
    assert found[1] is None if y is None else found[1].tolist() == list(y)


@pytest.mark.parametrize("label", ["auto", "activity", " Activity", 4, -1, np.int64(4), "4"])
def test_a_log_is_a_tuple_with_names(table, label):
    found = table(LOG, label=label)
    for copy in found, pickle.loads(pickle.dumps(found)):
        assert isinstance(copy, tuple) and len(copy) == 2
        assert_holds(copy, X, Y)
        assert (copy.columns, copy.classes) == (["x", "y", "z"], ["sit", "walk"])


@pytest.mark.parametrize("time", ["2024-05-01 10:00:0", "1.5.2024 10:0", "10:00:0", "1 May 202", "5/1/202"])
def test_times_are_never_taken_for_labels(table, time):
    assert_holds(table(LOG.replace("2024-05-01T10:00:0", time)), X, Y)
    with pytest.raises(FormatError, match="label=None"):
        table(UNLABELLED.replace("2024-05-01T10:00:0", time))


def test_a_log_without_labels(table):
    found = table(UNLABELLED, label=None)
    assert_holds(found, X, None)
    assert found.classes is None
    assert_holds(table("level\n0.5\n1.5\n", label=None), X[:2, :1], None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [["z", "x"], [3, 1], ("Z", -4), np.array([3, 1])])
def test_columns_come_in_the_order_given(table, columns):
    found = table(LOG, columns=columns)
    assert_holds(found, X[:, [2, 0]], Y)
    assert found.columns == ["z", "x"]


def test_options_settle_what_guessing_cannot(table):
    content = "id,user,x,mode,note\n7,ann,0.5,3,n/a\n8,bob,1.5,1,7 or so\n"
    with pytest.raises(FormatError, match=r"both hold text.*label='note'"):
        table(content)
    assert_holds(table(content, label="mode", columns=["id", "x"]), np.float32([[7, 0.5], [8, 1.5]]), [3, 1])
    assert_holds(table("0,7.5,1\n1,3.5,0\n", label=0), np.float32([[7.5, 1], [3.5, 0]]), [0, 1])
    assert table("0,7.5,1\n1,3.5,0\n", label=0).columns is None


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"label": "kind"}, FormatError, r"no column 'kind'.*\['time', 'x'"),
        ({"label": 5}, FormatError, "no column 5.*0 to 4"),
        ({"columns": ["time"]}, FormatError, r"line 2, column 1 \('time'\)"),
        ({"columns": "x"}, TypeError, "a list"),
        ({"columns": []}, ValueError, "empty"),
        ({"label": 1.0}, TypeError, "name or number"),
        ({"missing": "skip"}, ValueError, "'drop'"),
        ({"header": 0}, ValueError, "True or False"),
        ({"delimiter": ",,"}, ValueError, "one character"),
        ({"delimiter": ";"}, FormatError, "delimiter="),
        ({"classes": "sit"}, TypeError, "a list"),
        ({"classes": ["sit", "sit"]}, ValueError, "once"),
        ({"classes": ["sit", "run"]}, FormatError, r"\['walk'\], which are not among"),
    ],
)
def test_a_wrong_option_says_what_would_work(table, options, error, message):
    with pytest.raises(error, match=message):
        table(LOG, **options)


@pytest.mark.parametrize("row", [0, 2, 5])
@pytest.mark.parametrize("reading", [",,", "NaN,NaN,NaN", "{},,{}", "{},n/a,{}"])
def test_a_dropped_reading(table, row, reading):
    lines = list(LINES)
    time, x, _, z, activity = lines[row + 1].split(",")
    lines[row + 1] = f"{time},{reading.format(x, z)},{activity}"
    content = "\n".join(lines) + "\n"
    with pytest.raises(FormatError, match=f"line {row + 2}.*missing='drop' or missing='interpolate'"):
        table(content)
    assert_holds(table(content, missing="drop"), np.delete(X, row, 0), np.delete(Y, row))
    expected, gaps = X.copy(), slice(1, 2) if "{" in reading else slice(3)
    expected[row, gaps] = X[np.clip(row, 1, 4), gaps]  # a straight line, held level at its ends
    assert_holds(table(content, missing="interpolate"), expected, Y)


@pytest.mark.parametrize("missing", ["drop", "interpolate"])
def test_a_label_is_never_made_up(table, missing):
    for content in LOG, LOG.replace("walk", "1").replace("sit", "0"):
        lines = content.splitlines()
        lines[2] = lines[2].rpartition(",")[0] + ","
        found = table("\n".join(lines), label="activity", missing=missing)
        assert_holds(found, np.delete(X, 1, 0), np.delete(Y, 1))


def test_a_class_whose_rows_were_all_dropped_is_no_class(table):
    found = table(LOG.replace("0.5,10,-1,walk", ",,,fall"), missing="drop")
    assert found.classes == ["sit", "walk"]


def test_cells_do_not_slide_into_a_gap(table):
    found = table("a b c\n1 10 100\n2 200\n3 30 300\n4 40 400\n", label=None, missing="interpolate")
    assert found[0][1].tolist() == [2, 20, 200]


def test_a_long_row_does_not_make_up_for_a_short_one(table):
    with pytest.raises(FormatError, match="line 3: found 3 cells"):
        table("a,b\n1,2\n3,4,5\n6\n7,8\n", label=None)


def test_text_is_not_a_missing_value(table):
    with pytest.raises(FormatError, match=r"line 4.*'ERR'"):
        table(LOG.replace("2.5", "ERR"), missing="drop")


@pytest.mark.parametrize("kept", range(1, len(LINES[-1])))
def test_a_last_line_cut_anywhere(table, kept):
    content = LOG[: -len(LINES[-1]) - 1 + kept]
    with pytest.raises(FormatError, match=r"line 7.*missing='drop'"):
        table(content)
    for missing in "drop", "interpolate":
        assert_holds(table(content, missing=missing), X[:-1], Y[:-1])


def spectra(count, header, labels=("apple", "pear"), top=1):
    values = np.random.default_rng(0).uniform(0, top, (count, header.count(","))).round(0 if top > 1 else 4)
    rows = (",".join([*map(str, row), labels[index % 2]]) for index, row in enumerate(values))
    return "\n".join([header, *rows]) + "\n", values.astype(np.float32)


@pytest.mark.parametrize(
    ("count", "header", "options"),
    [
        (3, "520,545,570,kind", {}),
        (40, "520,545,570,kind", {"top": 1023}),
        (40, "450,500,550,570,600,650,fruit", {"top": 1023}),
        (40, "1650.5,1200.25,kind", {}),
        (40, "520,545,570,kind", {"labels": "01"}),
        (2, "7,3,label", {"top": 9}),
    ],
)
def test_a_header_of_numbers_is_no_sample(table, count, header, options):
    content, x = spectra(count, header, **options)
    found = table(content)
    assert_holds(found, x, np.arange(count) % 2)
    assert found.columns == header.split(",")[:-1]
    assert_holds(table(content * 2), np.vstack([x, x]), [*found[1]] * 2)


def test_a_header_that_looks_like_a_sample_is_named_by_its_label(table):
    content, x = spectra(20, "700,520,610,kind", top=1023)
    with pytest.raises(FormatError, match=r"line 1 .*only sample.*header=True or header=False"):
        table(content)
    assert_holds(table(content, header=True), x, np.arange(20) % 2)
    assert table(content, header=False).classes == ["apple", "kind", "pear"]
    assert_holds(table(content, label="kind", columns=["520"]), x[:, 1:2], np.arange(20) % 2)


@pytest.mark.parametrize("labels", [("0", "1"), ("0.0", "1.0"), ("apple", "pear")])
@pytest.mark.parametrize("header", ["0,1", "0,1,2", "0,1,2,3,4", "0,1,2,3,4,5,6,7,8,9"])
@pytest.mark.parametrize("has_index", [False, True])
def test_the_default_header_of_pandas_is_no_sample(table, header, labels, has_index):
    content, x = spectra(20, header, labels)
    if has_index:
        content = "".join(
            f"{at},{line}\n" for at, line in zip(["", *range(20)], content.split(), strict=True)
        )
    assert_holds(table(content), x, np.arange(20) % 2)


@pytest.mark.parametrize("first", ["0,1", "0,1,2", "0,1,2,3", "1,2,3,4"])
@pytest.mark.parametrize("title", ["", "Counts\n"])
def test_a_row_that_counts_the_columns_above_integers_is_ambiguous(table, first, title):
    rows = np.array([[7, 4, 9, 0], [3, 8, 5, 1], [6, 2, 2, 0]])[:, -len(first.split(",")) :]
    content = "\n".join([title + first, *(",".join(map(str, row)) for row in rows)])
    with pytest.raises(FormatError, match=r"counts the columns.*header=True or header=False"):
        table(content, label=-1)
    assert_holds(table(content, label=-1, header=True), np.float32(rows[:, :-1]), rows[:, -1])
    rows = np.vstack([list(map(int, first.split(","))), rows])
    assert_holds(table(content, label=-1, header=False), np.float32(rows[:, :-1]), rows[:, -1])


def test_the_header_of_pandas_above_its_index_or_one_column(table):
    assert_holds(table(",0,1\n0,70,1\n1,90,0\n"), np.float32([[70], [90]]), [1, 0])
    values = np.arange(9, dtype=np.float32)[:, None] + 0.5
    content = "0\n" + "".join(f"{value}\n" for (value,) in values)
    with pytest.raises(FormatError, match="header=True"):
        table(content, label=None)
    assert_holds(table(content, label=None, header=True), values, None)
    assert len(table("0\n" + "3\n" * 9, label=None)[0]) == 10


@pytest.mark.parametrize("above", ["", "A title\n\n", "A title\n# "])
@pytest.mark.parametrize("header", ["a,b,c", "9,4,1"])
def test_a_header_on_request(table, above, header):
    found = table(f"{above}{header}\n7,4,1\n3,8,0\n", label=-1, header=True)
    assert_holds(found, np.float32([[7, 4], [3, 8]]), [1, 0])
    assert found.columns == header.split(",")[:2]


def test_no_header_on_request(table):
    content, x = spectra(40, "520,545,570,kind", top=1023)
    found = table(content, header=False)
    assert_array_equal(found[0], np.vstack([[520, 545, 570], x]))
    assert found.columns is None


@pytest.mark.parametrize("delimiter", ":~\t;")
def test_a_delimiter_on_request(table, delimiter):
    content = "a,b,label\n1.5,2,ash\n3,4.5,yew\n".replace(",", delimiter)
    assert_holds(table(content, delimiter=delimiter), np.float32([[1.5, 2], [3, 4.5]]), [0, 1])


def test_a_delimiter_settles_one_column_of_decimal_commas(table):
    assert_holds(table("3,5\n7,25\n", label=None, delimiter=";"), np.float32([[3.5], [7.25]]), None)


def test_a_first_sample_in_order_stays_a_sample(table):
    assert len(table(spectra(20, "520,545,570,apple")[0])[0]) == 21


def with_column(heading, values):
    rows = (f"{value},{row % 7}.5,{'ab'[row % 2]}\n" for row, value in enumerate(values))
    return ("" if heading is None else f"{heading},x,label\n") + "".join(rows)


STEPS = np.arange(3000)
SHUFFLED = np.random.default_rng(0).permutation(3000)


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("time", 1714557600 + STEPS / 50),
        ("time", 1714557600 + SHUFFLED * 86400),
        ("time", [1714557600]),
        ("Time", 45413 + SHUFFLED / 1440),
        ("start time", 45413.5 + STEPS[:2]),
        ("Time (s)", STEPS % 100 / 50),
        ("elapsedTime_ms", STEPS[::-1] * 20),
        ("millis", STEPS**2),
        ("ts", 1714557600_000 + SHUFFLED),
        ("timestamp", 1714557600 * 10**9 + STEPS),
        ("date", 20240501 + SHUFFLED % 28),
        ("Zeit", 1714557600 + STEPS),
        (None, 1714557600 + STEPS),
    ],
)
def test_a_clock_is_left_out_unless_it_is_chosen(table, heading, values):
    content, rows = with_column(heading, values), STEPS[: len(values)]
    with pytest.warns(UserWarning, match="left out.*times.*columns=.*column 1") as caught:
        assert_holds(table(content), np.float32(rows[:, None] % 7 + 0.5), rows % 2)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*float32")
        assert_array_equal(table(content, columns=[0])[0][:, 0], np.float32(np.float64(values)))


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("time", SHUFFLED / 10),
        ("time", [3, 4, 9]),
        ("reaction time", STEPS),
        ("T", 20 + STEPS // 100 / 10),
        ("T", 273 + 5 * STEPS),
        ("epoch", STEPS),
        ("time", 5 + 5 * (STEPS // 3)),
        ("unix", STEPS % 2),
        ("salary", 40000 + STEPS),
        ("revenue", 700_000_000 + STEPS * 2**20),
    ],
)
def test_a_measurement_is_no_clock(table, heading, values):
    assert table(with_column(heading, values)).columns == [heading, "x"]


def test_a_clock_may_be_the_label_but_not_silently_the_only_input(table):
    content = "time,height\n0,0.5\n1,4.5\n2,19.5\n"
    assert_holds(table(content, label="time"), np.float32([[0.5], [4.5], [19.5]]), [0, 1, 2])
    with pytest.raises(FormatError, match="columns= makes times an input"):
        table(content, label="height")


def test_an_input_that_float32_wipes_out_is_refused(table):
    content = with_column("frequency", 1420405751 + SHUFFLED / 50)
    with pytest.raises(FormatError, match=r"column 1 \('frequency'\).*float32.*columns="):
        table(content)
    with pytest.warns(UserWarning, match="float32"):
        table(content, columns=["frequency"])
    with pytest.warns(UserWarning, match="float32"):  # rounded by less than a metre, on a longer walk
        table(with_column("latitude", 52.52 + STEPS / 1e6))


def test_rounding_that_merges_next_to_nothing_gives_no_warning(table):
    values = np.random.default_rng(0).normal(size=3000).tolist()
    table("".join(f"{value!r},{1013 + value / 50:.2f}\n" for value in values), label=None)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (UNLABELLED + "Total,18,210,-21\n\n\n", {"label": None}),
        (UNLABELLED + "Average:,3,35,-3.5\n", {"label": None}),
        (UNLABELLED + "Summe,18,210,-21\n", {"label": None}),
        (UNLABELLED + ",18,210,-21", {"label": None}),
        (LOG + ",18,210,-21,TOTAL\n", {}),
        (LOG + ",1,2,3,Total\n", {}),
        (LOG + ",3,35,-3.5,mean\n", {}),
    ],
)
def test_a_last_row_of_totals_is_refused(table, content, options):
    with pytest.raises(FormatError, match=r"line 8 (says|holds the totals).*delete"):
        table(content, **options)


def test_totals_above_a_dropped_footer_are_refused(table):
    with pytest.raises(FormatError, match="last complete line holds the totals"):
        table(UNLABELLED + "Total,18,210,-21\nExported by Ann\n", label=None, missing="drop")


def test_a_class_may_be_called_average_or_total(table):
    assert len(table(LOG + ",9,5,-1,average\n")[0]) == 7
    assert len(table(LOG.replace("walk", "total"))[0]) == 6
    assert len(table(LOG + ",9,5,-1,total\n", classes=["sit", "walk", "total"])[0]) == 7


def test_the_names_of_rows_are_not_guessed_to_be_labels(table):
    content = "who,x\n" + "".join(f"p{row},{row % 3}.5\n" for row in range(30))
    with pytest.raises(FormatError, match=r"label of its own.*label="):
        table(content)
    assert len(table(content, label="who").classes) == 30


ODD_CELLS = [
    "",
    " 2 ",
    "1,5",
    "1.500",
    '"3"',
    '"a\nb"',
    ' "a,b"',
    '5"',
    "nan",
    "1e39",
    "#",
    "% x",
    "b.",
    "x",
    "\t",
]


@settings(max_examples=300)
@given(st.data(), st.sampled_from(",;\t "), st.sampled_from(["error", "drop", "interpolate"]))
def test_numpy_and_the_row_reader_agree(tmp_path, data, delimiter, missing):
    number = data.draw(st.sampled_from(["7", "0.25", "0,25", "1.250"]))
    rows = [["x", "note", "y", "label"], *([str(row), "ok", number, "a.b"[row % 3 :]] for row in range(9))]
    if data.draw(st.booleans()):
        rows[1:] = [[row[0], "5", number, str(len(row[3]))] for row in rows[1:]]
    for row, column, cell in data.draw(
        st.lists(st.tuples(st.integers(1, 9), st.integers(0, 4), st.sampled_from(ODD_CELLS)), max_size=2)
    ):
        rows[row][column : column + 1] = [cell]
    (tmp_path / "a.csv").write_text(
        "\n".join(map(delimiter.join, rows)) + data.draw(st.sampled_from(["", "\n"]))
    )

    def outcome():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                found = read(tmp_path / "a.csv", missing=missing)
            except FormatError as error:
                return str(error)
        return found[0].tolist(), found[1].tolist(), found.classes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_PIECE_CHARACTERS", data.draw(st.integers(1, 200)))
        in_pieces = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "is_plain", lambda piece: False)
        assert in_pieces == outcome()


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        LOG.replace("\n", ",\n"),
        LOG.replace(",", " "),
        LOG.translate(str.maketrans(",.", ";,")),
        LOG.replace("walk", '"walk"'),
        "A title\n\n" + LOG.replace("\n", "\r\n"),
    ],
)
def test_a_clean_log_is_not_read_row_by_row(table, monkeypatch, content):
    monkeypatch.delattr(blocks.Parser, "_parse_rows")
    assert_holds(table(content), X, Y)
    monkeypatch.setattr(text, "_PIECE_CHARACTERS", 10)
    assert_holds(table(content), X, Y)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 5), st.none() | st.integers(1, 6))
def test_windows_equal_a_plain_loop(sizes, length, hop):
    sizes = [*sizes, length]
    groups = np.repeat([["ann", "bob"][run % 2] for run in range(len(sizes))], sizes)
    x, y = np.arange(2 * len(groups), dtype=np.float32).reshape(-1, 2), np.arange(len(groups))
    for runs, options in (sizes, {"groups": groups}), ([len(x)], {}):
        starts = [
            sum(runs[:run]) + offset
            for run, size in enumerate(runs)
            for offset in range(0, size - length + 1, hop or length)
        ]
        found = windows(x, y, length, hop=hop, **options)
        assert_holds(
            found, np.stack([x[start : start + length] for start in starts]), np.add(starts, length - 1)
        )
        assert found[0].flags.writeable and not np.shares_memory(found[0], x)


def test_windows_of_one_channel_without_labels():
    assert_holds(windows([1, 2, 3, 4, 5], None, 2), np.array([[[1], [2]], [[3], [4]]]), None)


@pytest.mark.parametrize(
    ("y", "length", "options", "message"),
    [
        (Y, 7, {}, "6 rows, fewer than a window's 7"),
        (Y, 3, {"groups": Y}, "longest run of one group has 2"),
        (Y[1:], 2, {}, r"y has shape \(5,\)"),
        (Y, 2, {"groups": [1]}, "groups has shape"),
        (Y, 2, {"hop": 0}, "hop must be at least 1"),
        (Y, 2.0, {}, "length must be an integer"),
    ],
)
def test_bad_windows(y, length, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        windows(X, y, length, **options)
