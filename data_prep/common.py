"""The flags and the step that the scripts share."""

from pathlib import Path
from typing import Any

from absl import flags

import jaxeval

flags.disclaim_key_flags()  # so that each script's --help lists these flags as its own


def define_out_flag() -> None:
    flags.DEFINE_string("out", None, "Folder to write.", required=True)


def define_window_flags() -> list[flags.FlagHolder[Any]]:
    """How long recordings are cut."""
    return [
        flags.DEFINE_string("windows", "complete", "complete, social_gan, partial or sliding."),
        flags.DEFINE_integer("obs_len", 8, "Observed steps."),
        flags.DEFINE_integer("pred_len", 12, "Predicted steps."),
    ]


def write(dataset: str, data: Any, folder: str, given: list[flags.FlagHolder[Any]], **options: Any) -> None:
    """Prepares one split into OUT/folder. Each flag in `given` is the reader's option of the same name."""
    out = Path(flags.FLAGS.out) / folder
    prepared = jaxeval.prepare(dataset, data, out=out, **{flag.name: flag.value for flag in given}, **options)
    print(f"{out}: {len(prepared)} scenes, {prepared.agent_count} scored agents")
