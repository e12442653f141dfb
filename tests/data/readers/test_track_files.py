import bz2
import gzip
import lzma
import zipfile

import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data.tables import text_files
from tests.data.helpers import agents_of, as_text, walk, write

TEXT = as_text(walk(1, range(20)))
BARE = as_text(walk(1, range(20)), None)


def prepare(path):
    return jaxeval.prepare("tracks", path, dt=0.4)


def recordings(data):
    return sorted({recording for recording, _, _ in agents_of(data)})


def test_no_table_is_passed_over(tmp_path):
    for name in ("a.csv", "c.dat", "license_plates.csv", "day2/D.TXT", "e.log"):
        write(tmp_path / name, TEXT)
    write(tmp_path / "day2/f", BARE)
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    data = prepare(tmp_path)
    assert (recordings(data), data.info.notes) == (
        ["a", "b", "c", "day2/D", "day2/f", "e", "license_plates"],
        (),
    )


def test_files_beside_a_subfolder_called_tracks_are_read_too(tmp_path):
    write(tmp_path / "a.csv", TEXT), write(tmp_path / "tracks/b.csv", TEXT)
    assert recordings(prepare(tmp_path)) == ["a", "b"]


def test_what_is_no_table_of_tracks_is_named(tmp_path, monkeypatch):
    (
        write(tmp_path / "a.csv", TEXT),
        write(tmp_path / "a.xlsx", "PK"),
        write(tmp_path / "LICENSE-2.0.txt", "Free."),
    )
    write(tmp_path / "results/table.csv", "model,ADE,FDE,MR\nours,0.5,1.1,0.2\n")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    (tmp_path / "weights.bin").write_bytes(b"\xff\xfe\x00")
    monkeypatch.chdir(tmp_path)
    data = prepare(".")
    names = "LICENSE-2.0.txt, a.csv.gz, a.xlsx, results/table.csv, weights.bin"
    assert (recordings(data), data.info.notes) == (["a"], (f"Files that were not read: {names}.",))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.xlsx", "PK", r"b\.xlsx is a spreadsheet"),
        ("b.csv", "when,who,east,north\n" + BARE, r"b\.csv, line 1: no column"),
        ("sub/b.csv", "frame,id,x,north\n" + BARE, r"b\.csv, line 1: no column for y"),
        ("b.csv.gz", TEXT, r"cannot read .*b\.csv\.gz"),
        ("a.txt", TEXT, "would be the same recording"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(tmp_path, monkeypatch, name, text, message):
    write(tmp_path / "a.csv", TEXT), write(tmp_path / name, text)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        prepare(".")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_tables_whole_and_cut_off(tmp_path, suffix, module):
    path = tmp_path / f"a.csv.{suffix}"
    path.write_bytes(module.compress(TEXT.encode()))
    assert recordings(prepare(path)) == ["a"]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot read"):
        prepare(path)


def test_a_zip_holds_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("a.csv", TEXT), archive.writestr("__MACOSX/._a.csv", "")
    assert recordings(prepare(tmp_path)) == ["a"]
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "a") as archive:
        archive.writestr("b.csv", TEXT)
    with pytest.raises(InputError, match="holds 2 files"):
        prepare(tmp_path)


@pytest.mark.parametrize(("limit", "byte"), [("MAX_FILE_BYTES", b"\n"), ("MAX_PACKED_LINE_BYTES", b"1")])
def test_limits_hold_for_the_unpacked_text(tmp_path, monkeypatch, limit, byte):
    monkeypatch.setattr(text_files, limit, 5000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(byte * 100_000))
    with pytest.raises(InputError, match="the limit is 5,000"):
        prepare(tmp_path)


@pytest.mark.parametrize(("dataset", "linked"), [("sdd", "hyang"), ("ucy_original", "zara01")])
def test_a_subfolder_that_is_a_link_is_read(real_data, tmp_path, dataset, linked):
    for folder in (real_data / dataset).iterdir():
        (tmp_path / folder.name).symlink_to(folder)
    data = jaxeval.prepare(dataset, tmp_path)
    assert data.hash == jaxeval.prepare(dataset, real_data).hash
    assert any(name.startswith(linked) for name in recordings(data))


def test_eth_ucy_takes_any_letter_case_and_names_other_recordings(tmp_path):
    (tmp_path / "BIWI_hotel.txt.gz").write_bytes(gzip.compress(BARE.encode()))
    write(tmp_path / "biwi_eth.txt", BARE), write(tmp_path / "mine.txt", BARE)
    data = jaxeval.prepare("eth_ucy", tmp_path, test_scene="hotel")
    assert (recordings(data), data.info.notes[-1]) == (["biwi_hotel"], "Files that were not read: mine.txt.")


@pytest.mark.parametrize("name", ["labels.csv", "Weather_Labels.txt"])
@pytest.mark.parametrize("text", ["recording,weather\na,wet\n", "recording,frame,id,weather\na,7,1,wet\n"])
def test_labels_may_lie_beside_the_logs(tmp_path, name, text):
    write(tmp_path / "a.csv", TEXT), write(tmp_path / name, text)
    data = prepare(tmp_path)
    assert (recordings(data), data.info.notes) == (["a"], (f"Files that were not read: {name}.",))
    assert data.select(labels=tmp_path / name).info.slices == {"weather": ("wet",)}


def test_tracks_in_a_file_called_labels_are_read(tmp_path):
    (
        write(tmp_path / "a.csv", TEXT),
        write(tmp_path / "labels.csv", TEXT),
        write(tmp_path / "b_label.txt", BARE),
    )
    assert recordings(prepare(tmp_path)) == ["a", "b_label", "labels"]


def test_another_table_beside_the_logs_is_refused_with_a_way_on(tmp_path):
    write(tmp_path / "a.csv", TEXT), write(tmp_path / "weather.csv", "recording,weather\na,wet\n")
    with pytest.raises(InputError, match=r"weather\.csv.*If it holds no tracks, move it out of the folder"):
        prepare(tmp_path)
    write(tmp_path / "weather.csv", TEXT + "20,1,east,0\n")
    with pytest.raises(InputError, match=r"which is not a number$"):
        prepare(tmp_path)
