"""What one process has scored, as a row of integers that another library can store and gather.

A distributed sampler evens out the processes' shares by ending some of them with a scene that began an
earlier one. So a share keeps its latest scene apart, until the others can show whether it is such a repeat.
"""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.tally import Tally

UNKNOWN = 0


class Ends(NamedTuple):
    """A process's rank, and numbers that identify its first and its latest scene."""

    rank: int
    first: int = UNKNOWN
    latest: int = UNKNOWN


_NO_BATCH = Ends(rank=-1)


class Share(NamedTuple):
    """`latest` is the tally of the latest scene, where that is kept apart, and `earlier` is of the rest."""

    ends: Ends
    earlier: Tally
    latest: Tally

    def total(self) -> Tally:
        return self.earlier if self.ends.latest == UNKNOWN else self.earlier.merge(self.latest)

    def followed_by(self, other: "Share") -> "Share":
        if _NO_BATCH in (self.ends, other.ends):
            return self if other.ends == _NO_BATCH else other
        ends = other.ends._replace(first=self.ends.first)
        return Share(ends, self.total().merge(other.earlier), other.latest)


@dataclasses.dataclass(frozen=True)
class Shares:
    """Converts and merges one protocol's shares. A row holds their bits, so no cast of floats touches it."""

    protocol: Protocol
    modes: int
    steps: int

    def empty(self) -> Share:
        return _empty(self)

    def to_row(self, share: Share) -> np.ndarray:
        words = [
            np.asarray(array).ravel().view(np.int32)
            for array in jax.tree.leaves((share.earlier, share.latest))
        ]
        return np.concatenate([np.array(share.ends, np.int64).view(np.int32), *words])

    def from_row(self, row: np.ndarray) -> Share:
        templates, structure = jax.tree.flatten((self.empty().earlier,) * 2)
        starts = list(itertools.accumulate((like.size for like in templates), initial=2 * len(Ends._fields)))
        arrays = [
            row[start:][: like.size].view(like.dtype).reshape(like.shape)
            for start, like in zip(starts[:-1], templates, strict=True)
        ]
        return Share(Ends(*row[: starts[0]].view(np.int64).tolist()), *jax.tree.unflatten(structure, arrays))

    def merge(self, shares: Sequence[Share]) -> Share:
        """Of one process in turn, or of several in the order of their ranks."""
        repeats = _repeats([share.ends for share in shares])
        nothing = self.empty().latest
        once = (
            s._replace(latest=nothing) if repeat else s for s, repeat in zip(shares, repeats, strict=True)
        )
        return functools.reduce(Share.followed_by, once)


@functools.lru_cache(maxsize=64)
def _empty(shares: Shares) -> Share:
    nothing = jax.device_get(shares.protocol.empty(modes=shares.modes, steps=shares.steps))
    return Share(_NO_BATCH, nothing, nothing)


def _repeats(ends: Sequence[Ends]) -> list[bool]:
    """Which processes end with the first scene of one that ranks before them."""
    repeats = [
        own.latest != UNKNOWN and any(other.rank < own.rank and other.first == own.latest for other in ends)
        for own in ends
    ]
    firsts = [own.first for own in ends if own.first != UNKNOWN]
    if any(repeats) and len(set(firsts)) < len(firsts):
        warnings.warn(
            "several processes began with the same truth, so scenes that a sampler repeats cannot be told "
            "from the others, and all are counted: give each scene's index, or mask the repeats",
            stacklevel=2,
        )
        return [False] * len(ends)
    return repeats
