import subprocess
import sys

import numpy as np
import pytest

from jaxeval import InputError
from jaxeval.data.readers.tracks import SCHEMA
from jaxeval.data.tables import text_files, text_table
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.sources import read_table
from tests.data.helpers import write

HEADER = "frame,id,x,y\n"
ROWS = "0,7,500000.125,-2.5\n10,7,1.75,4000000.1\n0,12,-3.0,0.25\n"
CLEAN = HEADER + ROWS
DECIMAL_COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def each_row(change):
    return "".join(change(line.split(",")) + "\n" for line in CLEAN.splitlines())


SAME_TABLE = {
    "clean": CLEAN,
    "no header": ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "aligning tabs": ROWS.replace(",", "\t\t"),
    "spaces": each_row(lambda cells: "  " + "   ".join(cells)),
    "spaces at both ends": each_row(lambda cells: " " + "  ".join(cells) + "  "),
    "spaces before quotes": each_row(lambda cells: "  ".join([*cells, '"a b"'])),
    "bars": CLEAN.replace(",", "|"),
    "space after commas": CLEAN.replace(",", ", "),
    "decimal commas": DECIMAL_COMMAS,
    "decimal commas and spaces": ROWS.replace(",", " ").replace(".", ","),
    "quoted decimal commas": each_row(lambda cells: ",".join(f'"{c.replace(".", ",")}"' for c in cells)),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "titles": "Run 3,,,\nExported,2024,05,hall B\n,,,\n" + CLEAN,
    "title and no header": "Hall B\n\n" + ROWS,
    "separator line": "sep=;\n" + DECIMAL_COMMAS,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "units": HEADER + "-,,[m],[m]\n" + ROWS,
    "comments": "# frame id x y\n" + ROWS.replace(",", " ") + "# the end\n",
    "other names": "Frame ID,Track_ID, X (m) ,pos_y\n" + ROWS,
    "other order": each_row(lambda cells: ",".join(cells[::-1])),
    "an index and a note": each_row(lambda c: ",".join(["" if c[0] == "frame" else "5", *c, '"a,\n""b"""'])),
    "a clock beside the frames": each_row(lambda c: ",".join([*c, "time" if c[0] == "frame" else "9 am"])),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "floats for ids": CLEAN.replace("0,7,1", "0.0,7.0,1").replace(",12,", ",1.2e+01,"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
}


def assert_is_the_clean_table(table):
    assert table.whole("frame").tolist() == [0, 10, 0]
    assert table.labels["id"].names[table.labels["id"].codes].tolist() == [7, 7, 12]
    assert table.points().tolist() == [[500000.125, -2.5], [1.75, 4000000.1], [-3, 0.25]]


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(text_table, "BLOCK_CHARACTERS", 30)


@pytest.mark.parametrize("name", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    assert_is_the_clean_table(read_table(write(tmp_path / "t.csv", SAME_TABLE[name]), SCHEMA))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("when,who,east,north\n" + ROWS, "frame=when,id=WHO,x=east,y=3"),
        ("a,b,c,d\n" + ROWS, "frame=0,id=1,x=2,y=3"),
        (each_row(lambda cells: ",".join(["9", *cells[::-1]])).split("\n", 1)[1], "frame=4,id=3,x=2,y=1"),
        ("t,id,x,y\n" + ROWS, {"frame": "t"}),
        (
            each_row(lambda cells: ",".join([*cells, "heading" if cells[0] == "frame" else "north"])),
            "heading=",
        ),
    ],
)
def test_columns_can_be_chosen(tmp_path, text, columns):
    assert_is_the_clean_table(read_table(write(tmp_path / "t.csv", text), SCHEMA, columns))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv has no rows"),
        (HEADER, "t.csv has no rows"),
        ("<html>\n<p>Not found</p>\n", "line 1: '<html>' starts no table"),
        (CLEAN + "20,7,1.", "line 5: 3 columns, expected 4: the row is cut off"),
        (CLEAN + "20,7,1,5,2,5\n", "line 5: 6 columns, expected 4"),
        ("Title\n\n" + CLEAN + "\n20,7,n/a,1\n", "line 8: x is 'n/a', which is not a number"),
        (CLEAN + "#N/A,7,1,1\n", "line 5: frame is '#N/A'"),
        ("#N/A,7,1,1\n" + ROWS, "line 1: frame is '#N/A'"),
        ("0,7,n/a,1\n" + ROWS, "line 1: x is 'n/a'"),
        (CLEAN + "20,7,,1\n", "line 5: x is empty or not finite"),
        (HEADER + "-,-,furlong,furlong\n" + ROWS, "line 2: "),
        ("id,frame,east,north\n" + ROWS, "line 1: no column for x, y among id, frame, east, north"),
        ("a,b,c,d\n" + ROWS, "line 1: no column for frame or time, id, x, y"),
        ("frame,id,x,y,X\n0,1,2,3,4\n", "both 'x' and 'X' could be x"),
        ("0,1,2\n", "line 1: 3 columns and no header; expected 4"),
        (ROWS + CLEAN, "line 1: a row of data above the header on line 4"),
        (DECIMAL_COMMAS + "1.000;7;1;1\n", "line 2: '500000,125' has a comma, and '1.000' on line 5 a point"),
        ("0\t1\t987\t5\n1\t1\t1,004\t5\n", "line 2: the comma in '1,004' could mark decimals or thousands"),
        (CLEAN + '20,7,"1,234.5",1\n', "line 5: .*remove the thousands separator"),
        ('frame,id,x,y,note\n0,1,2,3,"open\n1,1,2,3,x\n', "line 2: the quotes do not pair up"),
        (HEADER + f"0,{'a' * 300},1,1\n", "300 characters in a name"),
        ("1," * 100_000, "line 1: a line's limit"),
    ],
    ids=lambda value: value[:20],
)
def test_faults_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write(tmp_path / "t.csv", text), SCHEMA).points()


@pytest.mark.parametrize("columns", ["x", "z=3", "x=9", "x=east", "x=0"])
def test_a_wrong_choice_of_columns_is_refused(tmp_path, columns):
    with pytest.raises(InputError, match="column"):
        read_table(write(tmp_path / "t.csv", ROWS), SCHEMA, columns)


def test_rows_keep_their_true_lines_across_blocks(tmp_path, blocks):
    text, lines = "Title\nframe,id,x,y,note\n", []
    for row in range(600):
        text += "\n" * (row % 70 == 0)
        lines.append(text.count("\n") + 1)
        note = '"two\nlines"' if row % 37 == 0 else "one"
        text += f"{row},p{row % 3},{row / 4},0,{note}\n"
    table = read_table(write(tmp_path / "t.csv", text), SCHEMA)
    assert table.lines.tolist() == lines
    assert table.numbers["x"].tolist() == [row / 4 for row in range(600)]
    assert table.labels["id"].codes.tolist() == [0, 1, 2] * 200


@pytest.mark.parametrize("comment", ["", "# the end\n"])
def test_a_row_is_a_comment_only_by_how_it_starts(tmp_path, comment):
    text = "id,frame,x,y,\n#7,0,0,0,\n# 8,1,0,0,\n#7,2,0,0,\n" + comment
    assert read_table(write(tmp_path / "t.csv", text), SCHEMA).lines.tolist() == [2, 4]


@pytest.mark.parametrize(
    "name", ["no header", "tabs", "aligning tabs", "spaces", "CRLF", "trailing separator"]
)
def test_ordinary_rows_are_never_split_line_by_line(tmp_path, monkeypatch, name):
    monkeypatch.delattr(text_table._Parser, "add_lines")
    assert_is_the_clean_table(read_table(write(tmp_path / "t.csv", SAME_TABLE[name] + "\n\n"), SCHEMA))


def test_decimal_marks_must_agree_across_blocks(tmp_path, blocks):
    with pytest.raises(InputError, match="line 501: '1,5' has a comma"):
        read_table(write(tmp_path / "t.csv", "0;1;1.5;0\n" * 500 + "0;1;1,5;0\n"), SCHEMA)


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["#7", "NA"], ["#7", "NA"]),
        ([str(2**62), str(2**62 + 1)], [2**62, 2**62 + 1]),
        (["Zoe\u0308", " Zo\u00eb "], ["Zo\u00eb"]),
    ],
)
def test_ids_are_neither_merged_nor_split(tmp_path, cells, ids):
    text = "id,frame,x,y\n" + "".join(f"{cell},0,0,0\n\n" for cell in cells)
    assert read_table(write(tmp_path / "t.csv", text), SCHEMA).labels["id"].names.tolist() == ids


def test_other_encodings_and_oversized_files_are_refused(tmp_path, monkeypatch):
    (tmp_path / "wide.csv").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        read_table(tmp_path / "wide.csv", SCHEMA)
    for module, limit, message in (
        (text_table, "MAX_ROWS", "lines or more"),
        (text_files, "MAX_FILE_BYTES", "bytes in"),
    ):
        monkeypatch.setattr(module, limit, 2)
        with pytest.raises(InputError, match=message):
            read_table(write(tmp_path / "t.csv", CLEAN), SCHEMA)


def test_arrays_frames_and_parquet_read_alike(tmp_path):
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    frame = pandas.read_csv(write(tmp_path / "t.csv", CLEAN))
    frame.index = [5, 3, 9]
    frame.to_parquet(tmp_path / "t.PARQUET")
    frame.astype({"id": str}).astype({"id": "category"}).to_parquet(tmp_path / "c.parquet", row_group_size=2)
    values = frame.to_numpy()
    for data in (
        frame,
        frame.astype(str),
        frame.to_dict("list"),
        frame.to_records(),
        values,
        values.tolist(),
        pandas.DataFrame(values),
        arrow.Table.from_pandas(frame),
        tmp_path / "t.PARQUET",
        tmp_path / "c.parquet",
    ):
        assert_is_the_clean_table(read_table(data, SCHEMA))
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "c.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"cannot read .*cut\.parquet as parquet"):
        read_table(tmp_path / "cut.parquet", SCHEMA)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [1]}, "equally long"),
        ({"x": [1, "far"]}, "row 2: x is 'far'"),
        ({"x": [1, None]}, "row 2: x is empty"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, "row 2: x is empty"),
        ({"id": ["a", None]}, "row 2: id is empty"),
        ({"id": [1, np.nan]}, "row 2: id is empty"),
    ],
)
def test_faults_in_arrays_are_named_with_their_row(changes, message):
    with pytest.raises(InputError, match=message):
        table = read_table({"frame": [0, 1], "id": [1, 1], "x": [1, 2], "y": [1, 2]} | changes, SCHEMA)
        table.points(), table.named("id")


def test_text_needs_neither_pandas_nor_jax(tmp_path):
    path = write(tmp_path / "t.csv", "0,1,0,0\n1,1,1,1\n2,1,,\n")
    code = (
        "import sys, jaxeval; jaxeval.prepare('tracks', sys.argv[1], dt=1, obs_len=1, pred_len=1);"
        "print({'pandas', 'pyarrow.compute', 'pyarrow.parquet', 'jax'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "set()"


def test_a_forecasts_scales_follow_the_unit_of_its_positions(tmp_path):
    schema = Schema({"x": "", "y": "", "scale_x": "", "scale_y": "sigma_y"}, ("x", "y"), ())
    table = read_table(
        write(tmp_path / "t.csv", "x (cm),y (cm),scale_x,sigma_y_mm\n100,200,50,250\n"), schema
    )
    assert {field: column.item() for field, column in table.numbers.items()} == {
        "x": 1,
        "y": 2,
        "scale_x": 0.5,
        "scale_y": 0.25,
    }
