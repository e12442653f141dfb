"""The one value that every driving reader gives, and how a window of it becomes scenes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.data.road_maps import RoadMap, stored_maps
from jaxeval.data.scenes import Role, Scenes
from jaxeval.limits import MAX_AGENTS, check_limit

LARGEST_VALUE = 1e30  # of a valid state; well within the range of float32


@dataclasses.dataclass(frozen=True)
class Scenarios:
    """The whole tracks of S driving scenarios with N agents in all, each scenario's in consecutive rows.

    L is the scenarios' length in steps. What lies where `valid` is False is never read.

    Attributes:
        recording: `[S]` the scenario ids.
        agent_count: `[S]` the number of tracks in each scenario.
        agent_id: `[N]` integers or text.
        agent_type: `[N]` an `AgentType`.
        asked: `[N]` the `Role` that the benchmark gives each track.
        position: `[N, L, 2]` float64, in the files' coordinates.
        valid: `[N, L]`, True where a track was observed.
        velocity: `[N, L, 2]`, if it is recorded.
        heading: `[N, L]`, if it is recorded.
        size: `[N, L, 2]` the length and the width, if they are recorded.
        is_ego: `[N]`, if the ego has a track.
        content: `[S]` optional hashes of the tracks, as in `Scenes`.
        maps: One for each scenario, if they were asked for.
    """

    recording: np.ndarray
    agent_count: np.ndarray
    agent_id: np.ndarray
    agent_type: np.ndarray
    asked: np.ndarray
    position: np.ndarray
    valid: np.ndarray
    velocity: np.ndarray | None = None
    heading: np.ndarray | None = None
    size: np.ndarray | None = None
    is_ego: np.ndarray | None = None
    content: np.ndarray | None = None
    maps: Sequence[RoadMap] | None = None

    @property
    def scenario_of_agent(self) -> np.ndarray:
        """`[N]` the number of each track's scenario."""
        return np.repeat(np.arange(len(self.recording)), self.agent_count)


class TracksOfRows(NamedTuple):
    """How R rows of states, from files of one scenario each, make up N tracks."""

    track: np.ndarray  # [R] each row's track
    first_row: np.ndarray  # [N]
    agent_count: np.ndarray  # [files]


def tracks_of_rows(
    files: Sequence[str], file: np.ndarray, agent: np.ndarray, role: np.ndarray
) -> TracksOfRows:
    """Orders the tracks by `file`, then by falling `role` and then by `agent`, each given for every row."""
    agents = agent.max(initial=0) + 1
    key = file * agents + agent
    row_of_key = np.full(len(files) * agents, -1, np.int32)
    row_of_key[key[::-1]] = np.arange(len(key))[::-1]
    first = row_of_key[row_of_key >= 0]
    counts = np.bincount(file[first], minlength=len(files))
    check_limit(int(counts.max()), MAX_AGENTS, f"tracks in {files[int(counts.argmax())]}")
    first = first[np.lexsort((-role[first], file[first]))]
    track_of_key = np.zeros(len(row_of_key), np.intp)
    track_of_key[key[first]] = np.arange(len(first))
    return TracksOfRows(track_of_key[key], first, counts)


@dataclasses.dataclass(frozen=True)
class Window:
    """The steps of a scenario that become a scene. Those that lie outside the scenario are invalid.

    Attributes:
        present: The index of the last observed step.
        obs_len: The number of observed steps, the present included.
        pred_len: The number of steps to predict.
    """

    present: int
    obs_len: int
    pred_len: int

    @property
    def observed(self) -> "Window":
        """The steps that a predictor sees."""
        return Window(self.present, self.obs_len, 0)

    def of(self, tracks: np.ndarray, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """These rows of `[N, L, ...]` tracks as `[rows, obs_len + pred_len, ...]`."""
        start, stop = self.present + 1 - self.obs_len, self.present + 1 + self.pred_len
        inside = tracks[rows, max(start, 0) : stop]
        missing = (max(-start, 0), max(stop - max(start, tracks.shape[1]), 0))
        return np.pad(inside, [(0, 0), missing, *[(0, 0)] * (tracks.ndim - 2)]) if any(missing) else inside


def to_scenes(
    scenarios: Scenarios,
    window: Window,
    origin: np.ndarray,
    *,
    role: np.ndarray | None = None,
    extras: Mapping[str, np.ndarray] | None = None,
) -> Scenes:
    """Cuts one scene from each scenario. One whose agents all have the role of padding is left out.

    A track that appears only in the future is left out, since it would tell a predictor that it is coming.

    Args:
        scenarios: The tracks.
        window: The steps to keep.
        origin: `[S, 2]` each scene's origin, which must not depend on the future.
        role: `[N]` each track's `Role`, if it differs from `Scenarios.asked`. `Role.PADDING` leaves it out.
        extras: `[N, ...]` arrays for `Scenes.extras`.
    """
    role = scenarios.asked if role is None else role
    is_seen = window.observed.of(scenarios.valid).any(axis=1)
    rows = np.flatnonzero(np.where(is_seen, role >= Role.CONTEXT, role >= Role.SECONDARY))
    scenario, valid = scenarios.scenario_of_agent[rows], window.of(scenarios.valid, rows)
    kept, counts = np.unique(scenario, return_counts=True)

    def recorded(tracks: np.ndarray | None, steps: int | None = None) -> np.ndarray | None:
        if tracks is None:
            return None
        with np.errstate(over="ignore"):  # invalid states may hold anything
            values = window.of(tracks, rows)[:, :steps].astype(np.float32)
        values[~valid[:, :steps]] = 0
        return values

    # As complex numbers, the points subtract as single items, several times faster.
    points = np.ascontiguousarray(window.of(scenarios.position, rows), np.float64).view(np.complex128)[..., 0]
    with np.errstate(over="ignore", invalid="ignore"):
        points -= np.ascontiguousarray(origin, np.float64).view(np.complex128)[scenario]
        position = np.where(valid, points.astype(np.complex64), 0).view(np.float32)
    size = recorded(scenarios.size, window.obs_len)
    last_seen = window.obs_len - 1 - valid[:, window.obs_len - 1 :: -1].argmax(axis=1)
    maps = [] if scenarios.maps is None else [scenarios.maps[index] for index in kept]
    return Scenes(
        recording=scenarios.recording[kept],
        frame=np.full(len(kept), window.present),
        row=np.zeros(len(kept), np.int32),
        origin=origin[kept],
        agent_count=counts,
        agent_id=scenarios.agent_id[rows],
        role=role[rows],
        position=position.reshape(*valid.shape, 2),
        valid=valid,
        velocity=recorded(scenarios.velocity, window.obs_len),
        heading=recorded(scenarios.heading),
        extras={name: array[rows] for name, array in (extras or {}).items()},
        agent_type=scenarios.agent_type[rows],
        size=None if size is None else size[np.arange(len(rows)), last_seen],
        is_ego=None if scenarios.is_ego is None else scenarios.is_ego[rows],
        asked=scenarios.asked[rows],
        map=stored_maps(maps, origin[kept], window.observed) if maps else {},
        content=None if scenarios.content is None else scenarios.content[kept],
    )
