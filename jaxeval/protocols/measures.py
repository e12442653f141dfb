"""The registry of metrics that a protocol can name, each with its key and its meaning."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from jax import Array

from jaxeval.metrics.masked import Masked
from jaxeval.protocols.rules import Rules
from jaxeval.protocols.selection import Top
from jaxeval.results.report import Column

LENGTH = "{unit}"
Compute = TypeVar("Compute", bound=Callable[[Top], tuple[Masked | Array, ...]])
_BOUNDS_BY_UNIT = {"": (0, 1), "%": (0, 100), "deg": (0, 180), "nats": (-math.inf, math.inf)}


def template(
    key: str, unit: str, meaning: str, over: Literal["agents", "scenes"] = "agents", **traits: Any
) -> Column:
    """A column whose `key`, `unit` and `meaning` have placeholders for k and for `phrases`."""
    return Column(key, unit, over, meaning, bounds=_BOUNDS_BY_UNIT.get(unit, (0, math.inf)), **traits)


def filled_in(column: Column, words: dict[str, str], k: int, horizon: int | None) -> Column:
    """A template's column for the best of `k` modes, over the first `horizon` steps or else all of them."""
    return dataclasses.replace(
        column,
        key=column.key.format(**words) + (f"@{horizon}" if horizon else ""),
        unit=column.unit.format(**words),
        meaning=column.meaning.format(**words) + (f", in the first {horizon} steps" if horizon else ""),
        best_of=k if "{k}" in column.key or column.hides_modes else None,
        is_final_error=column.is_final_error and not horizon,
        is_headline=column.is_headline and not horizon,
    )


@dataclasses.dataclass(frozen=True)
class Measure:
    """Metrics that are computed together.

    Attributes:
        compute: Returns a `Masked` for each metric, then an array for the counter if there is one.
        metrics: Each is a `template`. A key with "{k}" is reported for each k. Others read the largest k,
            or all modes.
        applies: Whether it is reported for this k and this number of modes.
        counter: The name under which it counts what it leaves out.
        needs: An optional input, without which a preset does not report it.
        samples: It reads the modes as samples, so more than `max_modes` are welcome.
        pairs: It compares agents with each other.
        at_steps: Its one metric is reported at each of `Rules.marked_steps`, which `{time}` names.
    """

    compute: Callable[[Top], tuple[Masked | Array, ...]]
    metrics: tuple[Column, ...]
    applies: Callable[[Rules, int, int], bool] = lambda rules, k, modes: True
    counter: str | None = None
    needs: str | None = None
    samples: bool = False
    pairs: bool = False
    at_steps: bool = False


MEASURES: dict[str, Measure] = {}


def reads_map(rules: Rules) -> bool:
    return any(MEASURES[name].needs == "drivable" for name in rules.metrics)


def compares_agents(rules: Rules) -> bool:
    """Whether a metric reads the distances between a scene's agents."""
    return any(MEASURES[name].pairs for name in rules.metrics)


def phrases(rules: Rules) -> dict[str, str]:
    """The parts of the meanings that the rules decide."""
    beyond = f"{'at least' if rules.miss_inclusive else 'over'} {rules.miss_threshold_m:g} {rules.unit} off"
    return {
        "unit": rules.unit,
        "ade": "smallest ADE" if rules.ade_mode == "independent" else "ADE at the smallest FDE",
        "brier": "at the smallest FDE" if rules.brier_mode == "best_fde" else "minimised together",
        "missed": f"{beyond} at {'the last valid step' if rules.miss_rule == 'final' else 'some step'}",
        "near": f"{rules.collision_threshold_m:g} {rules.unit}",
    }


def measure(*metrics: Column, **options: Any) -> Callable[[Compute], Compute]:
    """Registers a function under its own name."""

    def register(compute: Compute) -> Compute:
        MEASURES[compute.__name__] = Measure(compute, metrics, **options)
        return compute

    return register
