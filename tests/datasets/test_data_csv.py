"""`datasets.read` on tables as people write them."""

import contextlib
import gzip

import numpy as np
import pytest
from helpers.data_files import damaged, random_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from timlpy.datasets import read
from timlpy.errors import FormatError

HEADER = "width,weight,label\n"
ROWS = "5.1,1400.25,0\n-4,0.125,2\n6.5,3,1\n"
CLEAN = HEADER + ROWS
X = np.array([[5.1, 1400.25], [-4, 0.125], [6.5, 3]], np.float32)
Y = np.array([0, 2, 1])
GERMAN = str.maketrans(",.", ";,")

SAME_TABLE = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.replace("width", "Größe").encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "comments": "# it's \"odd, 1, 2\n" + HEADER + "  # 9,9,9\n" + ROWS.replace(",0\n", ",0  # first\n"),
    "decimal commas": CLEAN.translate(GERMAN),
    "decimal commas, no header": ROWS.translate(GERMAN),
    "decimal commas, grouped": CLEAN.translate(GERMAN).replace("1400", "1.400"),
    "decimal commas, quoted": HEADER + '"5,1","1400,25",0\n-4,"0,125",2\n"6,5",3,1\n',
    "grouped": CLEAN.replace("1400.25", '"1,400.25"'),
    "semicolons with points": CLEAN.replace(",", ";"),
    "Excel's hint": "sep=;\n" + CLEAN.translate(GERMAN),
    "spaces": "Some measured plants\n" + CLEAN.replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title": "Plants, 2024\nExported,12.5\n\n" + CLEAN,
    "padded title": "Plants of 2024,,\n" + CLEAN,
    "title, no header": "Plants of 2024\n" + ROWS,
    "no header": ROWS,
    "no header, label first": "0,5.1,1400.25\n2,-4,0.125\n1,6.5,3\n",
    "label in the middle": "a, Class ,b\n5.1,0,1400.25\n-4,2,0.125\n6.5,1,3\n",
    "label with another name": "width,weight,quality\n" + ROWS,
    "coordinates": "x,y,kind\n" + ROWS,
    "units": HEADER + "cm,g,\n" + ROWS,
    "wrapped heading": CLEAN.replace("width", '"width\nin cm"'),
    "numpy.savetxt": "# " + HEADER + "5.1e0,1.40025e3,0.0e0\n-4e0,1.25e-1,2.0e0\n6.5e0,3e0,1.0e0\n",
    "pandas": ",0,1,label\n0,5.1,1400.25,0\n1,-4,0.125,2\n2,6.5,3,1\n",
    "joined files": CLEAN.replace("-4", "\ufeff" + HEADER + "-4"),
    "names": 'Id,a,b,species\n7,5.1,1400.25,ash\n8,-4,0.125,"yew, old"\n9,6.5,3,elm \n',
    "names, no header": "5,1;1400,25;ash\n-4;0,125;yew\n6,5;3;elm\n",
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}

REFUSED = {
    "": "no row of numbers",
    HEADER: "no row of numbers",
    CLEAN + "1,2\n": r"line 5, column 3 \('label'\): found an empty cell",
    CLEAN + "1,2,3,4\n": "line 5: found 4 cells, expected 3",
    CLEAN.replace("5.1", ""): r"line 2, column 1 \('width'\): found an empty cell",
    ROWS.replace("5.1", "five"): "line 1, column 1: found 'five'",
    CLEAN.replace("5.1", "#N/A"): "line 2.*'#N/A'",
    CLEAN.replace("6.5", "nan"): "line 4.*'nan', expected a finite number",
    CLEAN.replace("6.5", "1e39"): "line 4.*'1e39', expected a finite number",
    CLEAN.replace("6.5", "6_5"): "line 4.*'6_5'",
    CLEAN.replace(".", ",").replace("-4", "-4,0").replace(",3", ",3,0"): "header names 3.*decimal commas",
    "a;label\n1,5;0\n2.5;1\n": "line 3.*'2.5', expected a number with the decimal mark ','",
    "a;label\n12;1\n1.200;0\n": "line 3: '1.200' is ambiguous",
    'a,label\n"1,200",0\n12,1\n': "line 2: '1,200' is ambiguous",
    "0,7.5,1\n1,3.5,0\n": "ambiguous.*both its first and its last.*'label'",
    "a,b\n0.5,1.5\n2.5,3.5\n": "ambiguous.*neither",
    "label,a,label\n0,1,2\n": "two columns are named 'label'",
    "ash,1.5,red\nelm,2.5,blue\n": "columns 1 and 3 both hold text",
    "a,label\n1,ash\n2,elm\n3,NA\n": "line 4.*expected a label",
    "a,label\n1,ash\n2,Ash\n": r"\['Ash', 'ash'\] look alike.*classes=",
    "1,\0": "binary data",
}


def read_table(folder, content):
    (folder / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(folder / "table.csv")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_same_arrays(tmp_path, form):
    x, y = read_table(tmp_path, SAME_TABLE[form])
    assert_array_equal(x, X, strict=True)
    assert_array_equal(y, Y, strict=True)


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_a_refusal_names_the_cause(tmp_path, content):
    with pytest.raises(FormatError, match=rf"table\.csv.*{REFUSED[content]}"):
        read_table(tmp_path, content)


def test_a_column_of_remarks_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="left out.*remarks"):
        x, y = read_table(tmp_path, CLEAN.replace("label", "label,remarks").replace(",2\n", ",2,wilted\n"))
    assert_array_equal(x, X)
    assert_array_equal(y, Y)


def test_real_valued_targets_stay_real(tmp_path):
    assert_array_equal(read_table(tmp_path, "a,target\n1,0.5\n2,3\n")[1], np.float32([0.5, 3]), strict=True)


def test_a_late_number_settles_the_decimal_mark(tmp_path):
    x, _ = read_table(tmp_path, "a;label\n1.200;0\n" + "7;1\n" * 2000 + "2,5;0\n")
    assert (len(x), x[0, 0], x[-1, 0]) == (2002, 1200, 2.5)


@pytest.mark.parametrize("header", ["", ",".join(map(str, range(785)))], ids=["no header", "numbered"])
def test_pixel_rows(tmp_path, header):
    pixels, labels = random_bytes(60, 784), np.arange(60) % 10
    pixels[5:, -1] = 0  # as in the corner of a drawing
    np.savetxt(tmp_path / "a.csv", np.c_[labels, pixels], "%d", ",", header=header, comments="")
    x, y = read(tmp_path / "a.csv")
    assert_array_equal(x, pixels)
    assert_array_equal(y, labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1," * (3 << 20), "longer than the limit"),
        ("1," * 300_000, "limit of 250,000 cells"),
        ("\n" * (1 << 20) + CLEAN, "first 1000 lines"),
    ],
    ids=["row", "columns", "preamble"],
)
def test_limits(tmp_path, content, message):
    with pytest.raises(FormatError, match=message):
        read_table(tmp_path, content)


@given(
    arrays.arrays(
        np.float32,
        arrays.array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(allow_nan=False, allow_infinity=False, width=32),
    ),
    st.sampled_from([",.", ";,", "\t.", "|."]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_numbers_come_back(tmp_path, x, marks, newline):
    rows = [[str(index % 3), *map(repr, row)] for index, row in enumerate(x.tolist())]
    header = ["label", *(f"v{column}" for column in range(x.shape[1]))]
    text = newline.join(",".join(row) for row in [header, *rows]).translate(str.maketrans(",.", marks))
    found, y = read_table(tmp_path, text)
    assert_array_equal(found, x, strict=True)
    assert y.tolist() == [index % 3 for index in range(len(x))]


@pytest.mark.filterwarnings("ignore:.*left out")
@settings(max_examples=300)
@given(st.data())
def test_a_damaged_table_is_read_or_refused(tmp_path, data):
    sound = data.draw(st.sampled_from([text for text in SAME_TABLE.values() if isinstance(text, str)]))
    inserts = [text.encode() for text in (*',;"\n\r#. -e\t', "label", "id,", "²", "٣", "\ufeff")]
    with contextlib.suppress(FormatError):
        x, y = read_table(tmp_path, data.draw(damaged(sound.encode(), inserts)))
        assert len(x) == len(y) > 0
        assert np.isfinite(x).all()
