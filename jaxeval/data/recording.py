"""One recording's tracks as checked, sorted rows: what readers of long recordings produce."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxeval.errors import InputError

MAX_COORDINATE = 1e12
_PER_ROW = ("frame", "agent", "position", "heading", "time", "size", "target")


class Estimates(NamedTuple):
    """For each row of a resampled recording, what the samples up to its own time say of it.

    Attributes:
        position: `[R, 2]` carried forward from earlier samples.
        heading: `[R]` the last sample's, if any.
        until: `[R]` the frame by which the next sample has arrived. A window with an earlier present
            takes the estimate in place of the row's own values.
        is_present: `[R]` False where the earlier samples are too few for an estimate.
        is_confirmed: `[R]` False where no sample follows soon, so that the row is only an estimate.
    """

    position: np.ndarray
    heading: np.ndarray | None
    until: np.ndarray
    is_present: np.ndarray
    is_confirmed: np.ndarray


@dataclasses.dataclass(frozen=True)
class Recording:
    """The tracks of one recording as R rows, sorted by agent and then frame. Build one with `from_rows`.

    Attributes:
        name: Its name in results and messages.
        stride: Frames between consecutive samples.
        frame: `[R]` int64 frame numbers.
        agent: `[R]` index into `agent_names`.
        agent_names: The distinct ids, sorted; int64 or text.
        position: `[R, 2]` in float64.
        heading: `[R]` recorded orientation in radians, if any; NaN where a row has none.
        labels: `[R]` int8 for each slice; a scene takes the value at its present.
        frame_label: Turns frames into the file's own numbers, where those are times.
        time: `[R]` what the file's clock reads, if it has one beside its frames.
        unit: The unit that the file states, if any. Lengths have been converted from it to metres.
        resolution: The gap between neighbouring positions, if the file's type is narrower than float64.
        size: `[R, 2]` the length and the width in the unit of the results, if any; 0 where unknown.
        target: `[R]` whether the agent may be scored at this present. None allows all.
        estimates: None unless the recording was resampled.
    """

    name: str
    stride: int
    frame: np.ndarray
    agent: np.ndarray
    agent_names: np.ndarray
    position: np.ndarray
    heading: np.ndarray | None = None
    labels: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    frame_label: Callable[[np.ndarray], np.ndarray] = np.asarray
    time: np.ndarray | None = None
    unit: str | None = None
    resolution: float = 0.0
    size: np.ndarray | None = None
    target: np.ndarray | None = None
    estimates: Estimates | None = None

    @classmethod
    def from_rows(
        cls,
        name: str,
        frame: np.ndarray,
        agent_id: np.ndarray,
        position: np.ndarray,
        *,
        where: Callable[[int], str],
        stride: int | None = None,
        heading: np.ndarray | None = None,
        labels: Mapping[str, np.ndarray] | None = None,
        id_names: np.ndarray | None = None,
        frame_label: Callable[[np.ndarray], np.ndarray] = np.asarray,
        time: np.ndarray | None = None,
        size: np.ndarray | None = None,
        target: np.ndarray | None = None,
    ) -> "Recording":
        """Makes a recording from R rows in any order, after checking them.

        The agents need not be sampled at the same frames. A track is broken wherever its step is not
        `stride`. The arguments that are not listed here are those of the class, with an entry for each row.

        Args:
            name: Its name in results and messages.
            frame: `[R]` whole frame numbers.
            agent_id: `[R]` numbers or text. With `id_names`, they are indices into those.
            position: `[R, 2]`.
            where: `where(i)` names row i in a message, such as "a.txt, line 7".
            stride: The frames between consecutive samples. By default it is the commonest step in the tracks.
        """
        is_bounded = position.min(initial=0) > -MAX_COORDINATE and position.max(initial=0) < MAX_COORDINATE
        if not is_bounded or (heading is not None and np.isinf(heading).any()):
            check_finite(position, False if heading is None else np.isinf(heading), where)
        if id_names is not None and len(id_names) <= len(agent_id):
            occurs = np.bincount(agent_id, minlength=len(id_names)) > 0
            agent_names, agent = id_names[occurs], (np.cumsum(occurs) - 1).take(agent_id)
        else:
            agent_names, agent = np.unique(agent_id, return_inverse=True)
            agent_names = agent_names if id_names is None else id_names[agent_names]
        frame, position = frame.astype(np.int64, copy=False), position.astype(float, copy=False)
        order = np.lexsort((frame, agent))
        rows = cls(name, 1, frame, agent, agent_names, position, heading, labels or {}, frame_label, time)
        rows = dataclasses.replace(rows, size=size, target=target).take(order)

        same_agent, steps = np.diff(rows.agent) == 0, np.diff(rows.frame)
        if len(repeats := np.flatnonzero(same_agent & (steps == 0))):
            first, second = order[repeats[0] : repeats[0] + 2].tolist()
            raise InputError(
                f"{where(second)}: agent {agent_names[agent[second]]} appears again at frame "
                f"{frame_label(frame[second])} (first at {where(first)})"
            )
        if stride is None:
            values, counts = np.unique(steps[same_agent], return_counts=True)
            stride = int(values[counts.argmax()]) if len(values) else 1
        return dataclasses.replace(rows, stride=stride)

    @property
    def points(self) -> np.ndarray:
        """`[R]` the positions as complex numbers, which gather and subtract several times faster."""
        return self.position.view(np.complex128)[:, 0]

    def take(self, rows: np.ndarray) -> "Recording":
        """The rows that a mask or an index selects."""
        index = np.flatnonzero(rows) if rows.dtype == bool else rows
        arrays = {name: _taken(getattr(self, name), index) for name in _PER_ROW}
        return dataclasses.replace(
            self,
            labels={name: label[index] for name, label in self.labels.items()},
            estimates=self.estimates and Estimates._make(_taken(array, index) for array in self.estimates),
            **arrays,  # type: ignore[arg-type]
        )

    def thinned(self, every: int) -> "Recording":
        """Keeps every `every`-th sample time, the same ones for all agents."""
        kept = self.take((self.frame - self.frame.min()) // self.stride % every == 0)
        return dataclasses.replace(kept, stride=self.stride * every)

    def split_in_time(self, *shares: float) -> list["Recording"]:
        """Cuts the recording into consecutive parts, at each of these shares of its distinct frames."""
        frames = np.unique(self.frame)
        cuts = [int(share * len(frames) + 1e-9) for share in shares]  # in floats, 0.7 * 90 is below 63
        part = np.searchsorted(cuts, np.searchsorted(frames, self.frame), "right")
        return [self.take(part == index) for index in range(len(shares) + 1)]


def _taken(array: np.ndarray | None, index: np.ndarray) -> np.ndarray | None:
    return None if array is None else array.take(index, axis=0)


def check_finite(position: np.ndarray, bad_heading: np.ndarray | bool, where: Callable[[int], str]) -> None:
    """Refuses the first row whose `[R, 2]` position is out of bounds, or whose heading is marked as bad."""
    wrong = ~(np.abs(position) < MAX_COORDINATE).all(axis=1) | bad_heading
    if wrong.any():
        place = where(int(wrong.argmax()))
        raise InputError(f"{place}: a position or heading is not a finite number below {MAX_COORDINATE:g}")


def known_sizes(size: np.ndarray) -> np.ndarray:
    """Lengths and widths as float32, with 0 for each that is empty or impossible."""
    return np.where((size > 0) & (size < MAX_COORDINATE), size, 0).astype(np.float32)


def check_every(every: int, option: str = "every") -> None:
    if not 1 <= every <= 10**6 or every != int(every):
        raise InputError(f"{option} must be a whole number from 1 to a million, not {every}")
