"""Writes each Argoverse 1 split that it finds: OUT/{train,val,test}."""

from pathlib import Path

from absl import flags

from data_prep.common import define_out_flag, write
from jaxeval.av1.scenes import split_folders
from jaxeval.cli.script import run_script

define_out_flag()
_DATA = flags.DEFINE_string("data", None, "Folder that holds the splits, or one split.", required=True)
_CONTEXT = flags.DEFINE_bool("context", True, "Keep the unscored tracks, which scoring files does not need.")


def main() -> None:
    root = Path(_DATA.value).expanduser().resolve()
    for split, folder in (split_folders(root) or {root.stem: root}).items():
        write("av1", folder, split, [_CONTEXT])


if __name__ == "__main__":
    run_script(main)
