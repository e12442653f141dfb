"""The flags that ask for intervals, and say how to resample."""

from typing import TYPE_CHECKING

from absl import flags

if TYPE_CHECKING:
    from jaxeval.comparison.estimates import Bootstrap

_SETTINGS = ("confidence", "resamples", "resample_by")


def define(values: flags.FlagValues, *, always: bool) -> None:
    if not always:
        flags.DEFINE_bool("intervals", False, "Give each number a bootstrap confidence interval.", values)
    flags.DEFINE_float("confidence", 0.95, "The intervals' level.", flag_values=values)
    flags.DEFINE_integer("resamples", 10_000, "The bootstrap's resamples.", flag_values=values)
    units = "Resample by track, block (of time) or recording, in place of the unit that suits the data."
    flags.DEFINE_string("resample_by", None, units, values)


def are_asked_for(values: flags.FlagValues) -> bool:
    """`compare` always has intervals. Elsewhere, setting how to resample asks for them too."""
    if "intervals" not in values:
        return True
    return bool(values.intervals or any(values[name].present for name in _SETTINGS))


def bootstrap(values: flags.FlagValues) -> "Bootstrap":
    from jaxeval.comparison.estimates import Bootstrap

    return Bootstrap(values.confidence, values.resamples, values.seed, values.resample_by)
