"""The part of the ground truth that the metrics read."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jax import Array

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


def member_rows(index: Field) -> tuple[np.ndarray, Field]:
    """Indexes an array [B, A, ...] to give [B, M, N, ...], from each member's row among the agents."""
    return np.arange(len(index))[:, None, None], index
