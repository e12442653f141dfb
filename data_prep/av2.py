"""Writes each Argoverse 2 split that it finds: OUT/{train,val,test}."""

from pathlib import Path

from absl import flags

from data_prep.common import define_out_flag, write
from jaxeval.av2 import scenarios
from jaxeval.cli.script import run_script

define_out_flag()
_DATA = flags.DEFINE_string("data", None, "Folder that holds the splits, or one split.", required=True)
_WINDOWS = flags.DEFINE_string("windows", "av2", "av2 (50 + 60 steps) or unitraj (21 + 60).")
_CONTEXT = flags.DEFINE_bool("context", True, "Keep the unscored tracks, which scoring files does not need.")
_MAPS = flags.DEFINE_bool("maps", False, "Read the maps too.")
_AGENT_TYPES = flags.DEFINE_string(
    "agent_types", None, "For unitraj: vehicle, pedestrian, bicycle, or several."
)
_START_FRAME = flags.DEFINE_integer("start_frame", None, "For unitraj: the first step of the window.")


def main() -> None:
    root = Path(_DATA.value).expanduser().resolve()
    for folder in [root / split for split in scenarios.SPLITS if (root / split).is_dir()] or [root]:
        if _WINDOWS.value == "unitraj" and folder.name == "test" and folder != root:
            print(f"{folder}: left out, as UniTraj's windows need a future")
            continue
        write("av2", folder, folder.stem, [_WINDOWS, _CONTEXT, _MAPS, _AGENT_TYPES, _START_FRAME])


if __name__ == "__main__":
    run_script(main)
