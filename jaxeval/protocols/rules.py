"""The choices on which benchmarks differ."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from typing import Any, Literal

from jaxeval import registry
from jaxeval.data.records import ProtocolRecord
from jaxeval.errors import InputError

_ON_THE_SECOND = 0.2  # of a step, so that a dt such as 0.0333 or 1 / 29.97 has its seconds too


@dataclasses.dataclass(frozen=True)
class Rules:
    """The fields of a `Protocol`. Every one but `slices`, `by_step` and `asked_for` enters the signature.

    Attributes:
        name: The name of the preset that it is, or was derived from.
        metrics: The names of the metrics to report. `jaxeval benchmark --help` lists them all.
        top_k: Each k for which the k most probable modes are scored. If it is empty, all modes are scored,
            and the keys give their number.
        max_modes: The most modes to keep if `top_k` is empty. More modes than this need probabilities, unless
            a metric reads them as samples, in which case the first ones are kept.
        joint: Whether mode k of all a scene's agents is one world, with one probability.
        horizons: Numbers of steps. For each n, the first n steps are also scored alone, as "key@n".
        final_step: "last_valid" takes FDE at an agent's last valid step. "required" leaves out, and counts,
            the agents that are not valid at the horizon.
        ade_mode: "independent" makes minADE a minimum of its own. "best_fde" takes the ADE of the mode with
            the smallest FDE.
        brier_mode: "best_fde" takes the Brier penalty of the mode with the smallest FDE. "joint_minimum"
            takes the mode with the smallest sum of the two.
        miss_threshold_m: A miss is further off than this.
        miss_rule: A miss is judged at the "final" step, or by the "peak" distance over time.
        miss_inclusive: Whether a distance equal to the threshold is a miss.
        probabilities: What `probs` must be. "normalised" ones sum to 1, "weights" lie from 0 to 1 and are
            divided by their sum, and "scores" only rank.
        probability_ties: The "first" or the "last" of equally probable modes ranks higher.
        always_rank: Whether to rank the modes even when all are kept, so that a tie in FDE goes to the more
            probable one.
        collision_threshold_m: Agents closer than this collide.
        dimensions: The coordinates of a position. With 3, distances include the height.
        dt: The seconds between steps. `evaluate` takes it from the data.
        unit: The unit of positions and thresholds. `evaluate` takes it from the data.
        by_step: Whether to report the best-FDE mode's error at each step too, as `error_by_step`.
        slices: For each key of `groups`, the names of labels 0, 1 and so on. Others are in no slice.
        asked_for: Metrics named in `with_metrics`, whose optional inputs are therefore required.
    """

    name: str
    metrics: tuple[str, ...]
    top_k: tuple[int, ...] = ()
    max_modes: int | None = None
    joint: bool = False
    horizons: tuple[int, ...] = ()
    final_step: Literal["last_valid", "required"] = "last_valid"
    ade_mode: Literal["independent", "best_fde"] = "independent"
    brier_mode: Literal["best_fde", "joint_minimum"] = "best_fde"
    miss_threshold_m: float = 2.0
    miss_rule: Literal["final", "peak"] = "final"
    miss_inclusive: bool = False
    probabilities: Literal["normalised", "weights", "scores"] = "normalised"
    probability_ties: Literal["first", "last"] = "first"
    always_rank: bool = False
    collision_threshold_m: float = 0.2
    dt: float = 0.1
    unit: str = "m"
    by_step: bool = False
    slices: tuple[tuple[str, tuple[str, ...]], ...] = ()
    dimensions: int = 2
    asked_for: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _normalised(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, value)

    def depths(self, modes: int) -> tuple[int, ...]:
        """The values of k that are reported for a forecast of this many modes."""
        return self.top_k or (min(modes, self.max_modes or modes),)

    def marked_steps(self, steps: int) -> tuple[int, ...]:
        """The `horizons`, or else the steps that end on a whole second, and the last. They count from 1."""
        whole = (
            n for n in range(1, steps) if abs(n * self.dt - round(n * self.dt)) < self.dt * _ON_THE_SECOND
        )
        return tuple(sorted({*(self.horizons or whole), steps}))


def _normalised(name: str, kind: Any, value: Any) -> Any:
    """The checked value in one hashable form, so that equal rules compare and sign as equal."""
    if name == "slices":
        pairs = value.items() if isinstance(value, Mapping) else value
        value = tuple((str(key), tuple(map(str, labels))) for key, labels in pairs)
        sound = all(len(set(labels)) == len(labels) for _, labels in value)
        wanted = "distinct labels"
    elif typing.get_origin(kind) is Literal:
        sound, wanted = value in typing.get_args(kind), " or ".join(typing.get_args(kind))
    elif typing.get_origin(kind) is tuple:
        value = tuple(dict.fromkeys(value if isinstance(value, tuple | list | range) else [value]))
        sound = bool(value) if name == "metrics" else all(isinstance(n, int) and n > 0 for n in value)
        wanted = "at least one name" if name == "metrics" else "whole numbers above 0"
    elif kind is float:
        sound, wanted = isinstance(value, int | float) and 0 < value < math.inf, "a number above 0"
        value = float(value) if sound else value
    elif name in ("max_modes", "dimensions"):
        sound = (isinstance(value, int) and value > 0) or (value is None and name == "max_modes")
        wanted = "a whole number above 0"
    else:
        sound, wanted = isinstance(value, typing.get_origin(kind) or kind), f"a {kind.__name__}"
    if not sound:
        raise InputError(f"{name} must be {wanted}, not {value!r}")
    return value


def presets(name: str = "") -> dict[str, Rules]:
    """The declared rules of this name, or all declared rules if it has none."""
    own = registry.find(ProtocolRecord, name)
    records = [own] if own and own.rules else registry.every(ProtocolRecord)
    return {r.name: Rules(r.name, **r.rules) for r in records if r.rules}  # type: ignore[arg-type]
