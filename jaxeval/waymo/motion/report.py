"""Waymo's tables as a report: the leaderboard's mean, then a row for each type and horizon."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxeval.results.report import ALL, Column, Members, Report, Row
from jaxeval.waymo.motion.config import CHALLENGE, OBJECT_TYPES, MotionConfig
from jaxeval.waymo.motion.resampling import Cell, WeightedPrecisions
from jaxeval.waymo.motion.state import MotionState
from jaxeval.waymo.motion.tables import MEANS
from jaxeval.waymo.records import MOTION

_MEANINGS = {
    "min_ade": ("m", "the smallest mean error among the modes, over the valid 2 Hz points up to the horizon"),
    "min_fde": ("m", "the smallest error among the modes at the horizon"),
    "miss_rate": ("", "no mode ends within the speed-scaled lateral and longitudinal thresholds"),
    "overlap_rate": ("", "the best-scored mode's box meets another agent's true box by the horizon"),
    "mean_average_precision": ("", "average precision by trajectory shape, with further matches as false"),
    "soft_mean_average_precision": ("", "the same, with further matches left out"),
}


def motion_report(
    state: MotionState, members: Sequence[np.ndarray], indices: Sequence[np.ndarray], protocol: str
) -> Report:
    """`state` has host arrays [scenarios, groups, ...], and `members` counts those groups' agents.

    `indices` are the scenarios' `Batch.index`.
    """
    values, counts = state.compute(), state.counts()

    def sizes(codes: Sequence[int]) -> tuple[int, int, int]:
        """The scenarios, the agents and the agents with a non-finite forecast, among these types."""
        totals = np.zeros(3, np.int64)
        for part, count in zip(state.parts, members, strict=True):
            agents = np.where(np.isin(part.object_type, codes), count, 0)
            totals += agents.any(1).sum(), agents.sum(), agents[part.non_finite].sum()
        return int(totals[0]), int(totals[1]), int(totals[2])

    scenes, agents, non_finite = sizes(range(1, len(OBJECT_TYPES) + 1))
    counters = {"non_finite_agents": non_finite, "agents_of_unreported_types": sizes([0])[1]}
    totals = {name: int(count.sum()) for name, count in counts.items()}
    everything = Row(scenes, agents, state.leaderboard(), totals, counters)
    cells, places, empty = {}, {}, []
    for row, kind in enumerate(OBJECT_TYPES):
        scenes, agents, non_finite = sizes([row + 1])
        for step, seconds in enumerate(state.config.horizons_s):
            name = f"{kind}/{seconds:g}s"
            cell_counts = {key: int(count[row, step]) for key, count in counts.items()}
            metrics = {key: float(table[row, step]) for key, table in values.items()}
            who = Members("group_type", row + 1, horizon_s=seconds, key_suffix=f"@{seconds:g}s")
            cells[name] = Row(
                scenes, agents, metrics, cell_counts, {"non_finite_agents": non_finite}, members=who
            )
            places[name] = Cell(row + 1, step)
            if 0 in cell_counts.values():
                empty.append(name)
    rows = {ALL: dataclasses.replace(everything, averages=tuple(cells)), **cells}
    notes = [f"{ALL}: the leaderboard's plain mean over object types and horizons."]
    if empty:
        notes.append(f"That mean leaves out cells with no measurement, in {', '.join(empty)}.")
    over = "agents" if protocol == MOTION else "scenes"
    columns = [
        Column(
            key,
            unit,
            over,
            meaning,
            is_mean=key in MEANS,
            bounds=(0, math.inf if unit else 1),
            best_of=state.config.max_predictions,
            is_final_error=key == "min_fde",
            higher_is_better=key not in MEANS,
            is_headline=True,
        )
        for key, (unit, meaning) in _MEANINGS.items()
    ]
    modes = max(part.score.shape[-1] for part in state.parts)
    return Report(
        {"protocol": protocol + _changes(state.config), "modes": str(modes)},
        columns,
        rows,
        notes,
        modes=modes,
        reweighable=WeightedPrecisions(state, indices, places),
    )


def _changes(config: MotionConfig) -> str:
    """The settings that are not the challenge's, so that a changed protocol cannot pass for it."""
    names = [field.name for field in dataclasses.fields(config)]
    pairs = zip(names, dataclasses.astuple(config), dataclasses.astuple(CHALLENGE), strict=True)
    changed = ",".join(f"{name}={value}" for name, value, official in pairs if value != official)
    return f"({changed.replace(' ', '')})" if changed else ""
