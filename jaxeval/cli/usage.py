"""A command's help. It needs neither JAX nor NumPy."""

import textwrap

from absl import flags

from jaxeval import registry
from jaxeval.data.records import SEED, DatasetRecord
from jaxeval.results.metric_names import METRICS

_FIRST, _READER_OPTIONS = "Input", "Options of some data sets"
# By the module that defines the flag.
_GROUPS = {
    "jaxeval.cli.data_flags": "Data",
    "": _READER_OPTIONS,
    "jaxeval.cli.prediction_flags": "Files of predictions",
    "jaxeval.cli.options": "Scoring",
    "jaxeval.cli.output": "Results",
    "jaxeval.cli.interval_flags": "Intervals and tests",
}
_WIDTH, _INDENT = 100, 20


def command_help(name: str, summary: str, values: flags.FlagValues) -> str:
    options = {option for record in registry.every(DatasetRecord) for option in record.option_names}
    groups: dict[str, list[str]] = {title: [] for title in (_FIRST, *_GROUPS.values())}
    for flag in (values[flag_name] for flag_name in values):
        title = _GROUPS.get(values.find_module_defining_flag(flag.name) or "", _FIRST)
        default = f" Default: {flag.default}." if flag.default else ""
        is_option = flag.name in options and flag.name != SEED.name
        groups[_READER_OPTIONS if is_option else title].append(_entry(f"--{flag.name}", flag.help + default))
    if "metrics" in values:
        groups["Every name for --metrics"] = [_entry(k, ", ".join(v.split())) for k, v in METRICS.items()]
    sections = ("\n".join([f"{title}:", *entries]) for title, entries in groups.items() if entries)
    return "\n\n".join([f"usage: jaxeval {name} [--flag=value ...]", summary, *sections])


def _entry(name: str, text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=f"  {name} ".ljust(_INDENT), subsequent_indent=" " * _INDENT
    )
