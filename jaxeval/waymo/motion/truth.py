"""The part of the ground truth that the metrics read, cut from whole tracks."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxeval.waymo.motion.config import MotionConfig

# Columns of a state, in the official op's order.
POSITION, SIZE, HEADING, VELOCITY = slice(0, 2), slice(2, 4), 4, slice(5, 7)
STATE_COLUMNS = 7
STATES = ("current", "last", "future", "obstacles")  # the fields of a `Truth` that hold states

Field = TypeVar("Field", bound=np.ndarray | Array)  # on the host, or inside the kernel


class Truth(NamedTuple, Generic[Field]):
    """B scenarios of A agents, with M groups of N members and P predicted points."""

    index: Field  # type: ignore[assignment]  # [B, M, N] each member's row among the agents
    is_member: Field  # [B, M, N]
    bad_index: Field  # [B, M, N] the row is out of range, or its agent has no valid state
    object_type: Field  # [B, M, N]
    current: Field  # [B, M, N, 7]
    last: Field  # [B, M, N, 7] the last valid state of the future, at the full track rate
    has_class: Field  # [B, M, N] both of those states are valid
    future: Field  # [B, M, N, P, 7]
    future_valid: Field  # [B, M, N, P]
    obstacles: Field  # [B, A, P, 7]
    obstacle_valid: Field  # [B, A, P]

    def map_states(self, change: Callable[[Field], Field]) -> "Truth":
        """Applies `change` to each of the arrays that hold states."""
        return self._replace(**{name: change(getattr(self, name)) for name in STATES})


def cut_truth(
    config: MotionConfig, tracks: Any, valid: Any, indices: Field, is_member: Field, object_type: Field
) -> Truth:
    """Selects the states that are read, which are about a fifth of `tracks` [B, A, T, 7].

    The arrays are all NumPy's or all JAX's. Cutting on the host spares most of the copy to the
    device, which would otherwise take longer than the metrics.
    """
    xp = tracks.__array_namespace__()
    now, sampled = config.track_history_samples, config.sampled
    scenarios, agents, steps = valid.shape
    in_range = (indices >= 0) & (indices < agents)
    index = xp.where(is_member & in_range, indices, 0).astype(np.int32)
    member = (np.arange(scenarios)[:, None, None], index)
    member_valid = valid[member]
    last = xp.where(member_valid, np.arange(steps, dtype=np.int32), 0).max(-1)
    obstacles = tracks[:, :, sampled]
    return Truth(
        index=index,
        is_member=is_member,
        bad_index=is_member & ~(in_range & member_valid.any(-1)),
        object_type=object_type[member].astype(np.int32),
        current=tracks[:, :, now][member],
        last=tracks[(*member, last)],
        has_class=member_valid[..., now] & (last > now),
        future=obstacles[member],
        future_valid=member_valid[..., sampled],
        obstacles=obstacles,
        obstacle_valid=valid[:, :, sampled] & valid[:, :, now, None],
    )
