"""Which scenes go into each batch of an epoch."""

import bisect
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np


class Group(NamedTuple):
    """Scenes that are padded alike: how many there are, and how many make one shard's batch."""

    scenes: int
    batch_size: int


def batch_size(size: int, width: int, max_agent_slots: int | None, multiple_of: int) -> int:
    """`size`, halved until its scenes of this width fit the slots, and then rounded up."""
    while max_agent_slots and size * width > max_agent_slots and size % 2 == 0:
        size //= 2
    return size + -size % multiple_of


def epoch(groups: Mapping[int, Group], shards: int, seed: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """Each step's group, and the places in it of the scenes of all shards. A seed shuffles both."""
    random = None if seed is None else np.random.default_rng(seed)
    orders, starts = [], [0]
    for key, group in groups.items():
        stride = group.batch_size * shards
        orders.append((key, stride, random.permutation(group.scenes) if random else range(group.scenes)))
        starts.append(starts[-1] + math.ceil(group.scenes / stride))
    for step in random.permutation(starts[-1]) if random else range(starts[-1]):
        number = bisect.bisect_right(starts, step) - 1
        key, stride, order = orders[number]
        yield key, np.asarray(order[(step - starts[number]) * stride :][:stride], np.int64)
