"""Writes L-CAS whole and split by time: OUT/{all,train,val,test}."""

from pathlib import Path

from absl import flags

import jaxeval
from jaxeval.cli.script import run_script
from jaxeval.data import lcas

_DATA = flags.DEFINE_string(
    "data", None, "The ndjson, the csv or their folder. Without it, it is downloaded."
)
_OUT = flags.DEFINE_string("out", None, "Folder to write.", required=True)
_WINDOWS = flags.DEFINE_string("windows", "complete", "complete, social_gan, partial or sliding.")
_OBS_LEN = flags.DEFINE_integer("obs_len", 8, "Observed steps.")
_PRED_LEN = flags.DEFINE_integer("pred_len", 12, "Predicted steps.")


def main() -> None:
    for split in ("all", *lcas.SPLITS):
        out = Path(_OUT.value) / split
        data = jaxeval.prepare(
            "lcas",
            _DATA.value,
            out=out,
            split=split,
            windows=_WINDOWS.value,
            obs_len=_OBS_LEN.value,
            pred_len=_PRED_LEN.value,
        )
        print(f"{out}: {len(data)} scenes, {data.agent_count} scored agents")


if __name__ == "__main__":
    run_script(main)
