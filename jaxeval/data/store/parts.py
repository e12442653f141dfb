"""Chooses some of each bucket's scenes, for a view of the data."""

from collections.abc import Sequence

import numpy as np

from jaxeval.data.store.manifest import bucket_width
from jaxeval.data.store.reader import Part


def most_of(parts: Sequence[Part], what: str) -> int:
    return max((int(bucket.count(what, scenes).max(initial=0)) for bucket, scenes in parts), default=0)


def agent_slots(parts: Sequence[Part], what: str) -> int:
    most = most_of(parts, what)
    return 1 if most <= 1 else int(bucket_width(most))


def at_places(parts: Sequence[Part], places: np.ndarray) -> list[Part]:
    """The scenes at these places among all the parts' scenes, bucket by bucket."""
    found = []
    for bucket, scenes in parts:
        found.append(Part(bucket, scenes[places[(places >= 0) & (places < len(scenes))]]))
        places = places - len(scenes)
    return found


def where(parts: Sequence[Part], column: str, wanted: np.ndarray) -> list[Part]:
    """The scenes whose value in a column, such as "row", is marked in `wanted`."""
    kept = (Part(bucket, scenes[wanted[bucket.column(column)[scenes]]]) for bucket, scenes in parts)
    return [part for part in kept if len(part.scenes)]
