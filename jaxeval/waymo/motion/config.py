"""The settings of Waymo's motion metrics, under the official field names."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxeval.errors import InputError

OBJECT_TYPES = ("vehicle", "pedestrian", "cyclist")
"""The rows of every table. Their codes are 1, 2 and 3, and a group takes the highest of its members'."""


def _settings(cls: Any, given: object) -> dict[str, Any]:
    """Reads the fields of `cls` from a mapping, or from an object such as a protobuf message."""
    names = [field.name for field in dataclasses.fields(cls)]
    if not isinstance(given, Mapping):
        if not all(hasattr(given, name) for name in names):
            raise InputError(f"Expected a mapping with keys among {names}, got {given!r}")
        return {name: getattr(given, name) for name in names}
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"Unknown Waymo settings {unknown}; the known ones are {names}")
    required = [f.name for f in dataclasses.fields(cls) if f.default is dataclasses.MISSING]
    if missing := [name for name in required if name not in given]:
        raise InputError(f"The Waymo settings {dict(given)} lack {missing}")
    return dict(given)


def _check_numbers(settings: Any) -> None:
    """Requires numbers that are not negative, and stores them as plain `int` or `float`."""
    for field in dataclasses.fields(settings):
        value, kind = getattr(settings, field.name), field.type
        if kind is not int and kind is not float:
            continue
        is_number = isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
        if not is_number or (kind is int and value != int(value)):
            wanted = "a whole number" if kind is int else "a finite number"
            raise InputError(f"{field.name} must be {wanted}, 0 or more; got {value!r}")
        # The official messages hold float32, so 1.8 and float32(1.8) are one setting.
        object.__setattr__(settings, field.name, int(value) if kind is int else float(str(np.float32(value))))


@dataclasses.dataclass(frozen=True)
class StepConfig:
    """One horizon of Waymo's metrics.

    Attributes:
        measurement_step: The index of the predicted point at which it ends.
        lateral_miss_threshold: The largest error across the true heading that still matches, in metres.
        longitudinal_miss_threshold: The same along the true heading.
    """

    measurement_step: int
    lateral_miss_threshold: float
    longitudinal_miss_threshold: float

    def __post_init__(self) -> None:
        _check_numbers(self)


@dataclasses.dataclass(frozen=True)
class MotionConfig:
    """Waymo's `MotionMetricsConfig`, as a hashable value. The defaults are the challenge's.

    Attributes:
        track_steps_per_second: The rate of the true tracks.
        prediction_steps_per_second: The rate of the predicted points.
        track_history_samples: The number of states before the current one.
        track_future_samples: The number of states after it.
        max_predictions: The number of modes that count, from the first.
        speed_lower_bound: Up to this speed in m/s, the miss thresholds are scaled by `speed_scale_lower`.
        speed_upper_bound: From this speed, they are scaled by `speed_scale_upper`. In between it is linear.
        step_configurations: The horizons.

    Examples:
        >>> config = MotionConfig()
        >>> config.track_steps, config.points, config.horizons_s
        (91, 16, (3.0, 5.0, 8.0))
    """

    track_steps_per_second: int = 10
    prediction_steps_per_second: int = 2
    track_history_samples: int = 10
    track_future_samples: int = 80
    max_predictions: int = 6
    speed_lower_bound: float = 1.4
    speed_upper_bound: float = 11.0
    speed_scale_lower: float = 0.5
    speed_scale_upper: float = 1.0
    step_configurations: tuple[StepConfig, ...] = (
        StepConfig(5, 1.0, 2.0),
        StepConfig(9, 1.8, 3.6),
        StepConfig(15, 3.0, 6.0),
    )

    def __post_init__(self) -> None:
        _check_numbers(self)
        steps = tuple(StepConfig(**_settings(StepConfig, s)) for s in self.step_configurations)
        object.__setattr__(self, "step_configurations", steps)
        track_rate, rate = self.track_steps_per_second, self.prediction_steps_per_second
        if not 0 < rate <= track_rate or track_rate % rate:
            raise InputError(
                f"prediction_steps_per_second ({rate}) must divide track_steps_per_second ({track_rate})"
            )
        if self.points < 2:
            raise InputError(
                f"track_future_samples ({self.track_future_samples}) must hold two predicted "
                "points or more, which give a predicted box its heading"
            )
        if self.max_predictions < 1:
            raise InputError("max_predictions must be 1 or more")
        if self.speed_lower_bound >= self.speed_upper_bound:
            raise InputError("speed_lower_bound must be less than speed_upper_bound")
        indices = self.measurement_steps
        if not indices or len(set(indices)) < len(indices) or max(indices) >= self.points:
            raise InputError(
                "step_configurations needs one or more distinct measurement steps from 0 to "
                f"{self.points - 1}; got {list(indices)}"
            )

    @classmethod
    def of(cls, config: "Settings") -> "MotionConfig":
        """Takes None (the challenge), a mapping of field names, or the official message."""
        return cls() if config is None else cls(**_settings(cls, config))

    @property
    def stride(self) -> int:
        """The number of track steps between two predicted points."""
        return self.track_steps_per_second // self.prediction_steps_per_second

    @property
    def points(self) -> int:
        """The number of points in a predicted trajectory."""
        return self.track_future_samples // self.stride

    @property
    def track_steps(self) -> int:
        """The number of states in a track: the history, the current one and the future."""
        return self.track_history_samples + 1 + self.track_future_samples

    @property
    def sampled(self) -> slice:
        """The track states that the predicted points are compared with."""
        return slice(self.track_history_samples + self.stride, None, self.stride)

    @property
    def measurement_steps(self) -> tuple[int, ...]:
        """The predicted point at which each horizon ends."""
        return tuple(step.measurement_step for step in self.step_configurations)

    @property
    def horizons_s(self) -> tuple[float, ...]:
        """Each horizon in seconds."""
        return tuple((s + 1) / self.prediction_steps_per_second for s in self.measurement_steps)


CHALLENGE = MotionConfig()
SAMPLED = slice(CHALLENGE.stride - 1, None, CHALLENGE.stride)  # the steps of a 10 Hz future that it scores
Settings = MotionConfig | Mapping[str, object] | Any | None  # the third is the official protobuf message
