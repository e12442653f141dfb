"""Writes the nuScenes prediction splits that the tables hold: OUT/{train,train_val,val} or OUT/mini_*."""

from pathlib import Path

from absl import flags

from data_prep.common import define_out_flag, write
from jaxeval.cli.script import run_script
from jaxeval.nuscenes.splits import splits_in

define_out_flag()
_DATA = flags.DEFINE_string(
    "data", None, "Folder that holds maps and v1.0-trainval or v1.0-mini.", required=True
)
_MAPS = flags.DEFINE_bool("maps", False, "Read the drivable areas too, for the off-road rate.")


def main() -> None:
    root = Path(_DATA.value).expanduser()
    for split in splits_in(root):
        write("nuscenes", root, split, [_MAPS], split=split)


if __name__ == "__main__":
    run_script(main)
