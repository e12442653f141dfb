"""Writes L-CAS whole and split by time: OUT/{all,train,val,test}."""

from absl import flags

from data_prep.common import define_out_flag, define_window_flags, write
from jaxeval.cli.script import run_script
from jaxeval.data.readers import lcas

define_out_flag()
_DATA = flags.DEFINE_string(
    "data", None, "The ndjson, the csv or their folder. Without it, it is downloaded."
)
_OPTIONS = define_window_flags()


def main() -> None:
    for split in ("all", *lcas.SPLITS):
        write("lcas", _DATA.value, split, _OPTIONS, split=split)


if __name__ == "__main__":
    run_script(main)
