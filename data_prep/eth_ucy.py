"""Writes ETH/UCY's five leave-one-out folds: OUT/<test scene>/{train,val,test}."""

from pathlib import Path

from absl import flags

import jaxeval
from jaxeval.cli.script import run_script
from jaxeval.data import eth_ucy

_DATA = flags.DEFINE_string("data", None, "Folder of the eight recordings. Without it they are downloaded.")
_OUT = flags.DEFINE_string("out", None, "Folder to write.", required=True)
_WINDOWS = flags.DEFINE_string("windows", "complete", "complete, social_gan, partial or sliding.")
_OBS_LEN = flags.DEFINE_integer("obs_len", 8, "Observed steps.")
_PRED_LEN = flags.DEFINE_integer("pred_len", 12, "Predicted steps.")


def main() -> None:
    for test_scene in eth_ucy.TEST_RECORDINGS:
        for split in eth_ucy.SPLITS:
            out = Path(_OUT.value) / test_scene / split
            data = jaxeval.prepare(
                "eth_ucy",
                _DATA.value,
                out=out,
                test_scene=test_scene,
                split=split,
                windows=_WINDOWS.value,
                obs_len=_OBS_LEN.value,
                pred_len=_PRED_LEN.value,
            )
            print(f"{out}: {len(data)} scenes, {data.agent_count} scored agents")


if __name__ == "__main__":
    run_script(main)
