"""Writes simulated traffic as Argoverse 2 files, with other maps in each split: OUT/{train,val,test}.

python -m benchmarks.traffic --out=simulated
"""

import shutil
from pathlib import Path

from absl import flags

from jaxeval.cli.script import run_script
from jaxeval.errors import InputError, require
from jaxeval.files import temporary_sibling

_OUT = flags.DEFINE_string("out", None, "A new folder for the splits.", required=True)
_MAPS = {
    split: flags.DEFINE_integer(f"{split}_maps", count, f"Towns in the {split} split.", lower_bound=0)
    for split, count in {"train": 500, "val": 50, "test": 2}.items()
}
_SCENARIOS = flags.DEFINE_integer("scenarios", 24, "On each town.", lower_bound=1, upper_bound=1000)
_SEED = flags.DEFINE_integer("seed", 0, "The same seed gives the same files.", lower_bound=0)


def main() -> None:
    require("pyarrow", extra="parquet")
    from benchmarks.traffic.files import write_split

    out = Path(_OUT.value).expanduser().absolute()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists: give a new folder")
    partial = temporary_sibling(out)
    partial.mkdir(parents=True)
    try:
        for split, maps in _MAPS.items():
            write_split(partial / split, split, maps.value, _SCENARIOS.value, _SEED.value)
        partial.rename(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    for split, maps in _MAPS.items():
        print(f"{split}: {maps.value * _SCENARIOS.value:,} simulated scenarios on {maps.value:,} maps")


if __name__ == "__main__":
    run_script(main)
