"""A fixed-shape batch of scenes, and the part of it that a predictor may see."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Observed(NamedTuple):
    """All that a predictor may see. The last step is the present; invalid entries are 0.

    Attributes:
        position: `[scenes, agents, H, 2]`, relative to the scene's origin.
        velocity: `[scenes, agents, H, 2]`, per second.
        heading: `[scenes, agents, H]`, in radians.
        valid: `[scenes, agents, H]`.
    """

    position: Any
    velocity: Any
    heading: Any
    valid: Any


@dataclasses.dataclass(frozen=True)
class Batch:
    """S scenes padded to A agents, as NumPy arrays.

    Attributes:
        observed: The predictor's input.
        target: `[S, A, T, 2]` the true future, relative to the scene's origin.
        valid: `[S, A, T]` True at the scored steps of scored agents.
        target_valid: `[S, A, T]` True wherever the future is known, for unscored agents too.
        target_heading: `[S, A, T]` the recorded orientation, or None if the data has none.
        scored: `[S, A]` the agents that need a forecast.
        groups: `[S, A]` labels for each of the data's slices.
        extras: `[S, A, ...]` arrays particular to the data set.
        origin: `[S, 2]` float64: add it to get the file's coordinates.
        recording: `[S]` the recording or scenario id.
        frame: `[S]` the present frame.
        agent_id: `[S, A]`.
        row: `[S]` index into `Info.rows`.
        index: `[S]` the scene's place in the order of reading; -1 for a padding scene.
    """

    observed: Observed
    target: np.ndarray
    valid: np.ndarray
    target_valid: np.ndarray
    target_heading: np.ndarray | None
    scored: np.ndarray
    groups: Mapping[str, np.ndarray]
    extras: Mapping[str, np.ndarray]
    origin: np.ndarray
    recording: np.ndarray
    frame: np.ndarray
    agent_id: np.ndarray
    row: np.ndarray
    index: np.ndarray

    @property
    def last_position(self) -> np.ndarray:
        """`[S, A, 2]` the position at the present."""
        return self.observed.position[..., -1, :]

    @property
    def tracked(self) -> np.ndarray:
        """`[S, A]` the scored agents, and any others seen at the last two steps: those with a velocity."""
        return self.scored | self.observed.valid[..., -2:].all(axis=-1)

    def to_world(self, positions: Any) -> np.ndarray:
        """`[S, ..., 2]` positions in the file's own coordinates, as float64."""
        positions = np.asarray(positions, np.float64)
        return positions + self.origin.reshape(-1, *[1] * (positions.ndim - 2), 2)
