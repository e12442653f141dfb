"""Splits the user's recordings into train, val and test before windows are cut, so that none is shared."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Sequence

import numpy as np

from jaxeval.data.recording import Recording
from jaxeval.errors import InputError

SPLITS = ("train", "val", "test")
USUAL_SHARES = "70,10,20"


def check_split(name: str, choices: Collection[str] = SPLITS) -> None:
    if name not in choices:
        raise InputError(f"unknown split {name!r}: choose from {', '.join(choices)}")


@dataclasses.dataclass(frozen=True)
class Split:
    """One of `SPLITS`, by "time" or by "recording", with the percentage that each of the three gets."""

    name: str
    by: str
    shares: tuple[float, ...]

    @classmethod
    def of(cls, name: str | None, by: str | None, shares: str | Sequence[float] | None) -> "Split | None":
        """From the user's options. None stands for all of the data."""
        if name is None:
            if by is not None or shares is not None:
                raise InputError(f"say which part to read with --split: {', '.join(SPLITS)}")
            return None
        check_split(name)
        if by not in (None, "time", "recording"):
            raise InputError(f"split_by is time or recording, not {by!r}")
        split = cls(name, by or "time", _percentages(USUAL_SHARES if shares is None else shares))
        if not split.shares[SPLITS.index(name)]:
            raise InputError(f"split_shares gives {name} nothing")
        return split

    @property
    def options(self) -> dict[str, str]:
        shares = ",".join(f"{share:g}" for share in self.shares)
        return {"split": self.name, "split_by": self.by, "split_shares": shares}

    @property
    def note(self) -> str:
        index = SPLITS.index(self.name)
        whole = "each recording's frames" if self.by == "time" else "the recordings, in their order"
        start, end = sum(self.shares[:index]), sum(self.shares[: index + 1])
        return f"The {self.name} split runs from {start:g}% to {end:g}% of {whole}."

    def part_of(self, recordings: Sequence[Recording]) -> list[Recording]:
        index, ends = SPLITS.index(self.name), np.cumsum(self.shares) / 100
        if self.by == "time":
            return [recording.split_in_time(*ends[:-1])[index] for recording in recordings]
        counts = np.diff(np.floor(ends * len(recordings) + 1e-6).astype(int), prepend=0)
        wanted = np.array(self.shares) > 0
        if len(recordings) < wanted.sum():
            raise InputError(
                f"{wanted.sum()} splits by recording need as many recordings, and there are "
                f"{len(recordings)}: use --split_by=time"
            )
        for empty in np.flatnonzero(wanted & (counts == 0)):
            counts[counts.argmax()] -= 1
            counts[empty] = 1
        return list(recordings[counts[:index].sum() : counts[: index + 1].sum()])


def _percentages(shares: str | Sequence[float]) -> tuple[float, ...]:
    with contextlib.suppress(ValueError, TypeError):
        values = tuple(map(float, shares.split(",") if isinstance(shares, str) else shares))
        if len(values) == len(SPLITS) and min(values) >= 0 and math.isclose(sum(values), 100):
            return values
    raise InputError(f"split_shares is three percentages that sum to 100, as in {USUAL_SHARES}, not {shares}")
