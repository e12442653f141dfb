"""Writes each split of the Waymo Open Motion Dataset that is found: OUT/<split>."""

from pathlib import Path

from absl import flags

from data_prep.common import define_out_flag, write
from jaxeval.cli.script import run_script

define_out_flag()
_DATA = flags.DEFINE_string(
    "data", None, "A folder with one subfolder of TFRecords a split, or one split's folder.", required=True
)
_WINDOWS = flags.DEFINE_string("windows", "challenge", "challenge or unitraj.")
_MAPS = flags.DEFINE_bool("maps", False, "Read the maps too.")

SPLITS = ("training", "validation", "testing", "validation_interactive", "testing_interactive")


def main() -> None:
    root = Path(_DATA.value).expanduser()
    jobs = {root / split: split for split in SPLITS if (root / split).is_dir()} or {root: "."}
    for records, folder in jobs.items():
        if _WINDOWS.value == "unitraj" and records != root and records.name.startswith("testing"):
            print(f"{records}: skipped, since a test split is shorter than UniTraj's history")
            continue
        write("waymo", records, folder, [_WINDOWS, _MAPS])


if __name__ == "__main__":
    run_script(main)
