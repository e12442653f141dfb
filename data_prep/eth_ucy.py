"""Writes ETH/UCY's five leave-one-out folds: OUT/<test scene>/{train,val,test}."""

from absl import flags

from data_prep.common import define_out_flag, define_window_flags, write
from jaxeval.cli.script import run_script
from jaxeval.data.readers import eth_ucy

define_out_flag()
_DATA = flags.DEFINE_string("data", None, "Folder of the eight recordings. Without it they are downloaded.")
_OPTIONS = define_window_flags()


def main() -> None:
    for test_scene in eth_ucy.TEST_RECORDINGS:
        for split in eth_ucy.SPLITS:
            write(
                "eth_ucy", _DATA.value, f"{test_scene}/{split}", _OPTIONS, test_scene=test_scene, split=split
            )


if __name__ == "__main__":
    run_script(main)
