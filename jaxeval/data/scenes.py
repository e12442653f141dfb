"""What every reader returns: a description of the data, and its scenes in ragged chunks."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np


class Role(enum.IntEnum):
    """How an agent takes part in a scene.

    A `CONTEXT` agent is seen by the predictor and never scored. A `SECONDARY` one is scored by multi-agent
    protocols only, as Argoverse 2's non-focal actors are.
    """

    PADDING = 0
    CONTEXT = 1
    SECONDARY = 2
    SCORED = 3


@dataclasses.dataclass(frozen=True)
class Info:
    """The description of prepared data, which is `Dataset.info`. It is stored as JSON with the arrays.

    Attributes:
        dataset: The `--dataset` name.
        version: Which release or conversion of the data this is, in a few words.
        protocol: The protocol that scores it unless another is asked for.
        windows: The name of the rule that cut the scenes.
        obs_len: Observed steps, the present included.
        pred_len: Predicted steps.
        dt: Seconds between steps.
        unit: The unit of positions, "m" or "px".
        rows: The rows of a results table; a scene's `row` indexes them.
        average: The rows whose plain mean is reported as `average`.
        slices: For each per-agent label, the names of its values. A label of -1 is in no slice.
        options: The reader's other options, with their defaults filled in.
        has_future: False for a test split, which holds no ground truth.
        notes: Sentences that every report on this data shows, such as the credit.
        has_context: False if the reader was asked to leave out the agents that no protocol scores.
        multi_agent: Whether `protocol` also scores the agents whose role is `Role.SECONDARY`.
    """

    dataset: str
    version: str
    protocol: str
    windows: str
    obs_len: int
    pred_len: int
    dt: float
    unit: str = "m"
    rows: tuple[str, ...] = ("all",)
    average: tuple[str, ...] = ()
    slices: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    has_future: bool = True
    notes: tuple[str, ...] = ()
    has_context: bool = True
    multi_agent: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Info":
        """The inverse of `dataclasses.asdict` followed by a trip through JSON."""
        restored = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
        restored["slices"] = {name: tuple(labels) for name, labels in fields["slices"].items()}
        return cls(**restored)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Arrays with `count[s]` consecutive rows for each scene s."""

    count: np.ndarray
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def of_one(cls, arrays: Mapping[str, np.ndarray]) -> "Ragged":
        """The rows of a single scene."""
        return cls(np.array([len(next(iter(arrays.values())))]), arrays)

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The parts' scenes, one after another."""
        if len(parts) == 1:
            return parts[0]
        arrays = {name: np.concatenate([part.arrays[name] for part in parts]) for name in parts[0].arrays}
        return cls(np.concatenate([part.count for part in parts]), arrays)


@dataclasses.dataclass(frozen=True)
class Scenes:
    """A chunk of S scenes with N agents in all, each scene's agents in consecutive rows.

    H and T are the observed and predicted steps. Every chunk of a source has the same arrays, and the
    first fixes their dtypes; text may have any width. Nothing that a predictor sees may depend on the
    future: neither the origin, nor the order of a scene's agents, nor their types and sizes.

    Attributes:
        recording: `[S]` text: the recording or the scenario id.
        frame: `[S]` the present, as the file numbers it. With `recording` it identifies the scene.
        row: `[S]` index into `Info.rows`.
        origin: `[S, 2]` float64, in the file's coordinates.
        agent_count: `[S]` the number of agents in each scene.
        agent_id: `[N]` int64 or text.
        role: `[N]` a `Role`.
        position: `[N, H + T, 2]` float32, recentred on the origin in float64; 0 where not valid.
        valid: `[N, H + T]`, True where the position is known.
        velocity: `[N, H, 2]` recorded velocity. None takes backward differences.
        heading: `[N, H + T]` recorded orientation in radians. None takes backward differences for the
            observed steps, and the direction of travel as the truth.
        extras: Further `[N, ...]` arrays. They include an int8 label for each of `Info.slices`.
        agent_type: `[N]` an `AgentType`.
        size: `[N, 2]` the length and the width, as last observed.
        is_ego: `[N]` True for the vehicle or robot that made the recording.
        asked: `[N]` the `Role` for which the benchmark asks, before the future decides who can be scored.
            None asks for every agent.
        map: For each axis, such as "polyline", the arrays of `Map` that lie along it.
        content: `[S]` uint64 hashes of each scene's tracks, from a reader that can leave some of them out.
            They stand for the tracks in the signature, which is then the same either way.
    """

    recording: np.ndarray
    frame: np.ndarray
    row: np.ndarray
    origin: np.ndarray
    agent_count: np.ndarray
    agent_id: np.ndarray
    role: np.ndarray
    position: np.ndarray
    valid: np.ndarray
    velocity: np.ndarray | None = None
    heading: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    agent_type: np.ndarray | None = None
    size: np.ndarray | None = None
    is_ego: np.ndarray | None = None
    asked: np.ndarray | None = None
    map: Mapping[str, Ragged] = dataclasses.field(default_factory=dict)
    content: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Scenes"]) -> "Scenes":
        """The parts' scenes, one after another."""
        first = parts[0]
        if len(parts) == 1:
            return first
        names = [name for name, value in vars(first).items() if isinstance(value, np.ndarray)]
        return dataclasses.replace(
            first,
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names},  # type: ignore[arg-type]
            extras={name: np.concatenate([part.extras[name] for part in parts]) for name in first.extras},
            map={axis: Ragged.joined([part.map[axis] for part in parts]) for axis in first.map},
        )

    def with_agents(self, kept: np.ndarray) -> "Scenes":
        """The same scenes with only the agents that an `[N]` mask keeps."""
        scene = np.repeat(np.arange(len(self.agent_count)), self.agent_count)
        arrays = {name: array[kept] for name in _PER_AGENT if (array := getattr(self, name)) is not None}
        return dataclasses.replace(
            self,
            agent_count=np.bincount(scene[kept], minlength=len(self.agent_count)),
            extras={name: array[kept] for name, array in self.extras.items()},
            **arrays,
        )


_PER_AGENT = (
    *("agent_id", "role", "position", "valid", "velocity", "heading"),
    *("agent_type", "size", "is_ego", "asked"),
)


@dataclasses.dataclass(frozen=True)
class Source:
    """What a data set's reader returns.

    Attributes:
        info: The description of the data.
        chunks: The scenes. Produce them lazily, in chunks of some tens of megabytes at most.
        scene_count: For the progress bar, where it is known beforehand.
        shared: Map arrays that serve many scenes and are stored once, such as a district's polygons.
        closing_notes: Gives further `Info.notes`, which are known only once every chunk has been read.
    """

    info: Info
    chunks: Iterable[Scenes]
    scene_count: int | None = None
    shared: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    closing_notes: Callable[[], tuple[str, ...]] = tuple


def scene_name(recording: object, frame: object) -> str:
    """How messages name a scene."""
    return f"scene {recording} at frame {frame}"


def ragged_range(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, concatenated."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
