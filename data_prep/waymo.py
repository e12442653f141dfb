"""Writes each split of the Waymo Open Motion Dataset that is found: OUT/<split>."""

from pathlib import Path

from absl import flags

import jaxeval
from jaxeval.cli.script import run_script

_DATA = flags.DEFINE_string(
    "data", None, "A folder with one subfolder of TFRecords a split, or one split's folder.", required=True
)
_OUT = flags.DEFINE_string("out", None, "Folder to write.", required=True)
_WINDOWS = flags.DEFINE_string("windows", "challenge", "challenge or unitraj.")

SPLITS = ("training", "validation", "testing", "validation_interactive", "testing_interactive")


def main() -> None:
    root, out = Path(_DATA.value).expanduser(), Path(_OUT.value)
    jobs = {root / split: out / split for split in SPLITS if (root / split).is_dir()} or {root: out}
    for records, folder in jobs.items():
        if _WINDOWS.value == "unitraj" and records != root and records.name.startswith("testing"):
            print(f"{records}: skipped, since a test split is shorter than UniTraj's history")
            continue
        data = jaxeval.prepare("waymo", records, out=folder, windows=_WINDOWS.value)
        print(f"{folder}: {len(data)} scenes, {data.agent_count} scored agents")


if __name__ == "__main__":
    run_script(main)
