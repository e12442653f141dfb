"""One frame of a live stream as fixed-shape arrays, and the host's table that gives each id a slot."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import to_numpy
from jaxeval.data.agent_types import AgentType, types_of_labels
from jaxeval.data.recording import check_finite, known_sizes
from jaxeval.errors import InputError
from jaxeval.limits import MAX_AGENTS, check_limit, coordinate_limit

ABSENT = -1
TRACK_NUMBERS = 2**31


class Detections(NamedTuple):
    """One frame in A slots. `Slots.assign` makes it from ids and positions.

    Attributes:
        position: `[A, 2]` in the stream's coordinates.
        track: `[A]` int32: the same number for as long as a slot holds the same agent, and negative where
            nobody is detected.
        heading: `[A]` recorded orientations in radians, if the stream has them.
        remainder: `[A, 2]` what float32 rounded off `position`, which matters in map coordinates.
        dropped: How many of the frame's detections found no slot.
        agent_type: `[A]` each agent's `AgentType`. Without it they are unknown.
        size: `[A, 2]` the length and the width. Without it they are 0.
        is_ego: `[A]` True for the vehicle or robot that makes the recording.
    """

    position: ArrayLike
    track: ArrayLike
    heading: ArrayLike | None = None
    remainder: ArrayLike | None = None
    dropped: ArrayLike | None = None
    agent_type: ArrayLike | None = None
    size: ArrayLike | None = None
    is_ego: ArrayLike | None = None


def two_words(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Float64 positions as float32, and what that rounds off."""
    with np.errstate(invalid="ignore", over="ignore"):
        rounded = position.astype(np.float32)
        return rounded, (position - rounded).astype(np.float32)


def check_slot_count(agents: int) -> None:
    if agents < 1:
        raise InputError(f"agents must be at least 1, not {agents}")
    check_limit(agents, MAX_AGENTS, "agent slots")


class Slots:
    """Keeps each id in one slot from frame to frame. Ids may be text or numbers of any size.

    A newcomer takes the slot that has been unused the longest. So an agent that goes undetected for a
    while keeps its slot, and its history, until the room is needed.

    Args:
        agents: The number of slots.
        overflow: What to do when a frame has more detections than that: "refuse" it, or "count" the
            newcomers that are left out in `Detections.dropped`.

    Examples:
        >>> slots = Slots(2)
        >>> _ = slots.assign(["ann", "bo"], [[0.0, 0.0], [1.0, 0.0]])
        >>> slots.assign(["cy", "bo"], [[5.0, 5.0], [1.5, 0.0]]).track.tolist(), slots.ids
        ([2, 1], ['cy', 'bo'])
    """

    def __init__(self, agents: int, *, overflow: Literal["refuse", "count"] = "refuse") -> None:
        check_slot_count(agents)
        if overflow not in ("refuse", "count"):
            raise InputError(f"overflow must be 'refuse' or 'count', not {overflow!r}")
        self._overflow = overflow
        self._slot_of: dict[Hashable, int] = {}
        self._owner: list[Hashable] = [None] * agents
        self._track = np.full(agents, ABSENT, np.int32)
        self._last_seen = np.full(agents, -1)
        self._frames = self._tracks = 0

    @property
    def ids(self) -> list[Hashable]:
        """Each slot's id in the latest frame; None where nobody was detected."""
        present = self._last_seen == self._frames - 1
        return [owner if seen else None for owner, seen in zip(self._owner, present, strict=True)]

    def assign(
        self,
        ids: Any,
        position: ArrayLike,
        heading: ArrayLike | None = None,
        *,
        agent_type: ArrayLike | None = None,
        size: ArrayLike | None = None,
        is_ego: ArrayLike | None = None,
    ) -> Detections:
        """Places the N detections of the next frame in their slots. A frame that is refused changes nothing.

        Args:
            ids: `[N]` text or numbers.
            position: `[N, 2]` in the stream's coordinates.
            heading: `[N]` in radians.
            agent_type: `[N]` `AgentType` values, or labels such as "car".
            size: `[N, 2]` the length and the width. NaN stands for unknown.
            is_ego: `[N]`, True for the vehicle or robot that makes the recording.
        """
        ids, position, heading = self._checked(ids, position, heading)
        traits = _checked_traits(f"frame {self._frames}", len(ids), agent_type, size, is_ego)
        agents = len(self._owner)
        if len(ids) > agents and self._overflow == "refuse":
            raise InputError(
                f"frame {self._frames} has {len(ids)} detections for {agents} slots: "
                "give more agents, or overflow='count'"
            )
        self._admit(ids)
        kept = [row for row, name in enumerate(ids) if name in self._slot_of]
        slots = [self._slot_of[ids[row]] for row in kept]
        self._last_seen[slots] = self._frames
        self._frames += 1

        def placed(values: np.ndarray, filler: int = 0) -> np.ndarray:
            array = np.full((agents, *values.shape[1:]), filler, values.dtype)
            array[slots] = values
            return array

        rounded, remainder = two_words(placed(position[kept]))
        return Detections(
            position=rounded,
            track=placed(self._track[slots], ABSENT),
            heading=None if heading is None else placed(heading[kept].astype(np.float32)),
            remainder=remainder,
            dropped=np.int32(len(ids) - len(kept)),
            **{name: placed(values[kept]) for name, values in traits.items()},
        )

    def _admit(self, ids: list[Hashable]) -> None:
        """Gives newcomers the slots that no other id of this frame holds, while they last."""
        taken = {self._slot_of[name] for name in ids if name in self._slot_of}
        free = (slot for slot in np.argsort(self._last_seen, kind="stable").tolist() if slot not in taken)
        for name, slot in zip([name for name in ids if name not in self._slot_of], free, strict=False):
            self._slot_of.pop(self._owner[slot], None)
            self._slot_of[name], self._owner[slot] = slot, name
            self._track[slot] = self._tracks % TRACK_NUMBERS
            self._tracks += 1

    def _checked(
        self, ids: Any, position: ArrayLike, heading: ArrayLike | None
    ) -> tuple[list[Hashable], np.ndarray, np.ndarray | None]:
        frame = f"frame {self._frames}"
        # As Python values: an element of a tensor cannot be looked up by its value.
        ids = ids.tolist() if hasattr(ids, "tolist") else [i.item() if hasattr(i, "item") else i for i in ids]
        position = _shaped(frame, "position", position, len(ids), 2)
        dtype, position = position.dtype, position.astype(np.float64)
        if heading is not None:
            heading = _shaped(frame, "heading", heading, len(ids)).astype(np.float64)
        bad_heading = False if heading is None else ~np.isfinite(heading)
        check_finite(position, bad_heading, lambda row: f"{frame}, agent {ids[row]}")
        if (far := (np.abs(position) >= coordinate_limit(dtype)).any(axis=1)).any():
            raise InputError(
                f"{frame}, agent {ids[far.argmax()]}: {dtype} is too coarse so far from the origin: "
                "give float64 positions, or recentre them first"
            )
        seen = set()
        for row, name in enumerate(ids):
            if name is None or name != name:
                raise InputError(f"{frame}: detection {row} has no id")
            if name in seen:
                raise InputError(f"{frame}: agent {name} appears twice")
            seen.add(name)
        return ids, position, heading


def _shaped(frame: str, name: str, given: ArrayLike, count: int, *row_shape: int) -> np.ndarray:
    """An array with a row for each detection. If there is none, any empty array will do."""
    array, shape = to_numpy(given), (count, *row_shape)
    if array.shape != shape and (count or array.size):
        raise InputError(f"{frame}: {name} has shape {array.shape}, expected {shape}")
    return array.reshape(shape)


def _checked_traits(
    frame: str, count: int, agent_type: ArrayLike | None, size: ArrayLike | None, is_ego: ArrayLike | None
) -> dict[str, np.ndarray]:
    """The types, sizes and ego flags that were given, converted as prepared data holds them."""
    traits = {}
    if agent_type is not None:
        types = _shaped(frame, "agent_type", agent_type, count)
        if any(isinstance(cell, str) for cell in types.tolist()):
            types = types_of_labels([str(cell or "unknown") for cell in types.tolist()], np.arange(count))
        if (wrong := ~np.isin(types, list(AgentType))).any():
            raise InputError(
                f"{frame}: agent_type {types[wrong][0]} is no jaxeval.AgentType, nor a label such as 'car'"
            )
        traits["agent_type"] = types.astype(np.int8)
    if size is not None:
        traits["size"] = known_sizes(_shaped(frame, "size", size, count, 2).astype(np.float64))
    if is_ego is not None:
        flags = _shaped(frame, "is_ego", is_ego, count)
        if not np.isin(flags, (False, True)).all():
            raise InputError(f"{frame}: is_ego must hold True or False for each detection")
        traits["is_ego"] = flags.astype(bool)
    return traits
