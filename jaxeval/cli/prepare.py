"""`jaxeval prepare`: writes padded arrays that `--data` and `jaxeval.load` open."""

from absl import flags

from jaxeval.cli import data_flags, options
from jaxeval.errors import printable


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The folder to write. Only prepared data is ever replaced.", values)
    data_flags.define(values)


def run(values: flags.FlagValues) -> None:
    data = data_flags.load(values, out=options.required(values, "out"))
    info = data.info
    scenes = "1 scene" if len(data) == 1 else f"{len(data)} scenes"
    agents = "1 scored agent" if data.agent_count == 1 else f"{data.agent_count} scored agents"
    summary = (
        f"{values.out}: {scenes} and {agents} of {info.dataset} "
        f"({info.version}), in {info.windows} windows of {info.obs_len} + {info.pred_len} steps"
    )
    print(*map(printable, (summary, *info.notes)), sep="\n")
