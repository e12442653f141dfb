"""Groups a report's agents into the units that are taken to be independent of each other."""

from functools import cached_property

import numpy as np

from jaxeval import registry
from jaxeval.data.predictions.tables import number_rows
from jaxeval.data.records import DatasetRecord, Resampling
from jaxeval.results.report import Column, Report, per_agent_of

TRACKS, BLOCKS, RECORDINGS = "tracks", "blocks of time", "scenarios or recordings"
UNITS = {"track": TRACKS, "block": BLOCKS, "recording": RECORDINGS}
_SPANS_PER_BLOCK = 3


class Units:
    """Numbers each agent's track, block of time and recording. `unit` forces one of `UNITS`."""

    def __init__(self, report: Report, unit: str | None = None) -> None:
        self._agents, self._forced = per_agent_of(report), unit
        record = registry.find(DatasetRecord, report.data.dataset) if report.data else None
        self._resampling = record.resampling if record else Resampling.TRACK
        self._window_steps = report.data.window_steps if report.data else 1

    def kind(self, column: Column | None = None) -> str:
        """The unit for this metric, or for any metric of one agent alone."""
        if self._forced:
            return UNITS[self._forced]
        if self._one_scene_each and self._resampling is not Resampling.AGENT:
            return RECORDINGS
        shared = column is not None and (column.over == "scenes" or column.shared_by_scene)
        return (RECORDINGS if self._one_scene_each else BLOCKS) if shared else TRACKS

    def codes(self, kind: str) -> np.ndarray:
        """`[agents]` the number of each agent's unit."""
        return getattr(self, {TRACKS: "_tracks", BLOCKS: "_blocks", RECORDINGS: "_recordings"}[kind])

    @cached_property
    def _recordings(self) -> np.ndarray:
        first, scene = self._scenes
        names = self._agents["recording"][first]
        if self._resampling is Resampling.TRACK_IN_FILE:
            names = np.strings.rpartition(names, "/")[0]
        return number_rows(self._agents["row"][first], names)[1][scene]

    @cached_property
    def _scenes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self._agents["scene"], return_index=True, return_inverse=True)[1:]

    @cached_property
    def _one_scene_each(self) -> bool:
        return self._recordings.max() + 1 == len(self._scenes[0])

    @cached_property
    def _tracks(self) -> np.ndarray:
        if self._resampling is Resampling.AGENT:
            return number_rows(self._agents["agent_id"])[1]
        return number_rows(self._recordings, self._agents["agent_id"])[1]

    @cached_property
    def _blocks(self) -> np.ndarray:
        """Each recording in equal blocks, of about three times what a median track's windows span.

        Scenes are alike for as long as they share tracks, so only those near a block's ends are then
        related to another block's.
        """
        frame, recording, track = self._agents["frame"].astype(float), self._recordings, self._tracks
        start, end = _extents(frame, recording)
        entry, leaving = _extents(frame, track)
        # Recordings number their frames in different ways. The second stride is for tracks of one window.
        stride = _strides(frame, track, recording)
        stride = np.nan_to_num(
            np.where(np.isnan(stride), _strides(frame, recording, recording), stride), nan=1
        )
        first_of_track = np.unique(track, return_index=True)[1]
        span = _medians(leaving - entry, recording[first_of_track], len(start)) + self._window_steps * stride
        length = end - start + stride
        count = np.ceil(length / (_SPANS_PER_BLOCK * span))
        block = (frame - start[recording]) * (count / length)[recording]
        return number_rows(recording, block.astype(np.int64))[1]


def _extents(values: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    least, most = np.full(group.max() + 1, np.inf), np.full(group.max() + 1, -np.inf)
    np.minimum.at(least, group, values)
    np.maximum.at(most, group, values)
    return least, most


def _strides(frame: np.ndarray, series: np.ndarray, recording: np.ndarray) -> np.ndarray:
    """For each recording, the median gap between the frames of one series."""
    order = np.lexsort((frame, series))
    gaps = np.diff(frame[order])
    kept = (np.diff(series[order]) == 0) & (gaps > 0)
    return _medians(gaps[kept], recording[order[1:]][kept], recording.max() + 1)


def _medians(values: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """`[groups]`, NaN for an empty one."""
    counts = np.bincount(group, minlength=groups)
    middle = np.where(counts > 0, np.cumsum(counts) - counts + counts // 2, -1)
    return np.append(values[np.lexsort((values, group))], np.nan)[middle]
