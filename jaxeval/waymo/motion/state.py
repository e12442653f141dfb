"""The mergeable state of Waymo's metrics."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeval.errors import InputError
from jaxeval.waymo.motion.config import MotionConfig, Settings
from jaxeval.waymo.motion.groups import GroupScores
from jaxeval.waymo.motion.tables import Tables, tabulate


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class MotionState:
    """Each scored group's results, about 120 bytes a group. An immutable pytree.

    mAP ranks all of a data set's scores, so they are kept and sorted once, by `compute`. The
    result is the same for any batching, order or sharding. The state is not additive: never
    `psum` it. Its arrays may have any leading axes, such as those of `scan`, `vmap` or devices.
    """

    parts: tuple[GroupScores, ...]
    filled: Array | None  # groups written so far to a state of fixed capacity; None for one that grows
    config: MotionConfig = dataclasses.field(metadata={"static": True})

    @classmethod
    def empty(cls, config: Settings = None, *, capacity: int | None = None) -> "MotionState":
        """A state with no scenarios, from which to start merging.

        Without `capacity` the state grows with each merge, so merge it outside `jit`. With room
        for `capacity` groups its shapes are fixed, and it can pass through `jit` or `scan`.
        """
        config = MotionConfig.of(config)
        if capacity is None:
            return cls((), None, config)
        room = _padding(capacity, len(config.step_configurations), config.max_predictions)
        return cls((jax.tree.map(jnp.asarray, room),), jnp.zeros((), jnp.int32), config)

    def merge(self, other: "MotionState") -> "MotionState":
        """The state of both sets of scenarios. Their configurations must be equal."""
        if self.config != other.config:
            raise InputError(f"Cannot merge states of {self.config} and {other.config}")
        if self.filled is None:
            if other.filled is not None:
                return other.merge(self)
            return MotionState(self.parts + other.parts, None, self.config)
        room, filled = self.parts[0], self.filled
        for part in other.parts:
            room, filled = _append(room, filled, part)
        if other.filled is not None:
            filled = jnp.where(other._overflowed(), room.bucket.size + 1, filled)
        return MotionState((room,), filled, self.config)

    def compute(self) -> Tables:
        """The six metrics by name, each as `[3, horizons]` for vehicles, pedestrians and cyclists."""
        return {name: table.copy() for name, table in self._tables[0].items()}

    def counts(self) -> Tables:
        """The number of groups behind each value of `compute`. A count of 0 goes with NaN."""
        return {name: table.copy() for name, table in self._tables[1].items()}

    def leaderboard(self) -> dict[str, float]:
        """Each metric's plain mean over the cells that have a measurement."""
        values, counts = self._tables
        cells = {name: values[name][counts[name] > 0] for name in values}
        return {name: float(known.mean()) if known.size else np.nan for name, known in cells.items()}

    def non_finite(self) -> int:
        """The number of scored groups whose prediction held NaN or infinity."""
        groups = self.groups()
        return int((groups.non_finite & (groups.object_type > 0)).sum())

    def groups(self) -> GroupScores[np.ndarray]:
        """Every group's results on the host, along one axis, padding included."""
        if self.filled is not None and self._overflowed():
            raise InputError(
                f"The state had room for {self.parts[0].bucket.size} groups and was given more. "
                "Raise the capacity of MotionState.empty"
            )
        modes = max((part.score.shape[-1] for part in self.parts), default=1)
        parts = [_flat(part, modes) for part in jax.device_get(self.parts)]
        nothing = _padding(0, len(self.config.step_configurations), modes)
        groups = GroupScores(*map(np.concatenate, zip(nothing, *parts, strict=True)))
        if groups.bad_index.any():
            raise InputError(
                f"In {groups.bad_index.sum()} groups, prediction_ground_truth_indices points to no "
                "agent. Give the batch to motion_metrics, which names the scenario and the group"
            )
        if coarse := (groups.coarse & (groups.object_type > 0)).sum():
            raise InputError(
                f"{coarse} groups are so far from the origin that their type cannot show their errors: "
                "give float64 arrays outside jit, or recentre each scenario before it is narrowed"
            )
        return groups

    @functools.cached_property
    def _tables(self) -> tuple[Tables, Tables]:
        return tabulate(self.groups())

    def _overflowed(self) -> Array:
        return jnp.any(self.filled > self.parts[0].bucket.shape[-1])


def _padding(groups: int, steps: int, modes: int) -> GroupScores[np.ndarray]:
    def zeros(dtype: type, *shape: int) -> np.ndarray:
        return np.zeros((groups, *shape), dtype)

    return GroupScores(
        object_type=zeros(np.int8),
        bucket=zeros(np.int8),
        bad_index=zeros(bool),
        coarse=zeros(bool),
        non_finite=zeros(bool),
        min_ade=zeros(np.float32, steps),
        has_ade=zeros(bool, steps),
        min_fde=zeros(np.float32, steps),
        has_fde=zeros(bool, steps),
        overlap=zeros(np.float32, steps),
        score=zeros(np.float32, modes),
        counted=zeros(bool, modes),
        matched=zeros(bool, steps, modes),
        is_true=zeros(bool, steps, modes),
    )


def _flat(part: GroupScores, modes: int) -> GroupScores:
    """Joins the leading axes, and adds uncounted modes up to `modes`."""
    size, leading = part.bucket.size, part.bucket.ndim
    part = GroupScores(*(field.reshape(size, *field.shape[leading:]) for field in part))
    if (extra := modes - part.score.shape[-1]) == 0:
        return part

    def widen(field: Array) -> Array:
        return field.__array_namespace__().pad(field, [(0, 0)] * (field.ndim - 1) + [(0, extra)])

    by_mode = ("score", "counted", "matched", "is_true")
    return part._replace(**{name: widen(getattr(part, name)) for name in by_mode})


@jax.jit
def _append(room: GroupScores, filled: Array, part: GroupScores) -> tuple[GroupScores, Array]:
    """Writes the groups of `part` that matter after the first `filled` rows of `room`."""
    part = _flat(part, room.score.shape[-1])
    keep = (part.object_type > 0) | part.bad_index
    rows = jnp.where(keep, filled + jnp.cumsum(keep) - 1, room.bucket.size)
    room = jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), room, part)
    return room, filled + keep.sum(dtype=jnp.int32)
