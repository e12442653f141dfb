import os

import pytest

from jaxeval import InputError
from jaxeval.av2.scenarios import scenario_files
from jaxeval.data.discovery import named, search
from jaxeval.waymo.files.scenarios import record_files
from tests.data.helpers import write


def touch(root, *names):
    for name in names:
        write(root / name, "")


def relative(found):
    return [found.relative(path) for path in found]


def tables(root):
    return search(root, "ours", named("*.csv"))


def test_any_depth_and_letter_case_and_a_note_for_the_rest(tmp_path):
    touch(tmp_path, "a.csv", "x/y/z/B.CSV", "README.md", ".hidden.csv", ".git/c.csv", "~$a.csv", "Thumbs.db")
    found = tables(tmp_path)
    assert (relative(found), found.notes) == (
        ["a.csv", "x/y/z/B.CSV"],
        ("Files that were not read: README.md.",),
    )
    touch(tmp_path, *(f"frames/{number}.jpg" for number in range(9)))
    assert tables(tmp_path).notes[0].endswith("frames/3.jpg and 5 more.")


def test_links_are_followed_once_and_never_upwards(tmp_path):
    touch(tmp_path, "root/real/a.csv", "elsewhere/b.csv", "outside.csv")
    links = {
        "root/linked": "elsewhere",
        "root/alias": "root/real",
        "root/real/up": "",
        "elsewhere/back": "root",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert relative(tables(tmp_path / "root")) == ["linked/b.csv", "real/a.csv"]


@pytest.mark.parametrize("target", ["gone", "val.tfrecord-00001"])
def test_a_link_that_leads_nowhere_is_refused(tmp_path, target):
    touch(tmp_path, "val.tfrecord-00000")
    (tmp_path / "val.tfrecord-00001").symlink_to(target)
    with pytest.raises(InputError, match="tfrecord-00001 is a link to"):
        record_files(tmp_path)


def test_a_folder_that_cannot_be_listed_is_refused(tmp_path, monkeypatch):
    def scandir(folder, allowed=os.scandir):  # permissions do not bind root, who may run the tests
        if folder.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return allowed(folder)

    touch(tmp_path, "a.csv", "locked/b.csv")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="locked: Permission denied"):
        patch.setattr(os, "scandir", scandir)
        tables(tmp_path)


def test_an_unfinished_download_is_refused(tmp_path):
    touch(tmp_path, "a.csv", "b.csv.part")
    with pytest.raises(InputError, match=r"b\.csv\.part is an unfinished download"):
        tables(tmp_path)


@pytest.mark.parametrize("other", ["Training/x/b.csv", "b.csv"])
def test_splits_are_not_merged(tmp_path, other):
    touch(tmp_path, "val/a.csv")
    assert relative(tables(tmp_path)) == ["val/a.csv"]
    touch(tmp_path, other)
    with pytest.raises(InputError, match="give the folder of one split"):
        tables(tmp_path)


def test_files_named_after_splits_are_said_to_be_read_together(tmp_path):
    touch(tmp_path, "train.csv", "test.csv")
    assert tables(tmp_path).notes == ("These splits are read together: test, train.",)


def test_a_folder_of_many_data_sets(tmp_path):
    touch(tmp_path, "ours/a.csv", "theirs/b.csv", "beside.csv", "sources.json")
    found = tables(tmp_path)
    assert (relative(found), found.notes) == (
        ["../beside.csv", "a.csv"],
        ("Of the subfolders, only ours was read.", "Files that were not read: ../sources.json."),
    )


def test_scenarios_at_any_depth_come_in_order_of_name_and_their_maps_need_no_note(tmp_path):
    touch(tmp_path, "z/deeper/1/scenario_1.parquet", "2/scenario_2.parquet", "2/log_map_archive_2.json")
    found = scenario_files(tmp_path)
    assert (relative(found), found.notes) == (["z/deeper/1/scenario_1.parquet", "2/scenario_2.parquet"], ())
