"""Converts between a submission's groups and `Predictions`, which has one row for each agent."""

from collections.abc import Iterator

import numpy as np

from jaxeval.data.predictions.checks import check_declared_type
from jaxeval.data.predictions.leaderboard import better_mode_dropped, drops_a_better_mode
from jaxeval.data.predictions.value import Predictions, counted_modes
from jaxeval.errors import InputError
from jaxeval.waymo.files.predictions import COUNTED_MODES, POINTS, ScenarioPrediction
from jaxeval.waymo.files.reader import FUTURE
from jaxeval.waymo.motion.config import CHALLENGE, SAMPLED


def to_rows(scenarios: list[ScenarioPrediction], source: str) -> Predictions:
    """A pair's scores are repeated for both of its rows."""
    counts = np.array([scenario.object_id.size for scenario in scenarios])
    modes = max(scenario.score.shape[1] for scenario in scenarios)
    positions = np.zeros((counts.sum(), modes, POINTS, 2), np.float32)
    probs, mode_valid = np.zeros(positions.shape[:2], np.float32), np.zeros(positions.shape[:2], bool)
    for scenario, end, count in zip(scenarios, counts.cumsum(), counts, strict=True):
        given = scenario.score.shape[1]
        rows = np.s_[end - count : end, :given]
        positions[rows] = scenario.trajectory.swapaxes(1, 2).reshape(count, given, POINTS, 2)
        probs[rows] = scenario.score
        mode_valid[rows] = counted_modes(scenario.mode_valid, scenario.score.shape)
    predictions = Predictions(
        source=source,
        recording=np.repeat([scenario.scenario_id for scenario in scenarios], counts),
        frame=None,
        agent_id=np.concatenate([scenario.object_id.ravel() for scenario in scenarios]),
        positions=positions,
        probs=probs,
        mode_valid=mode_valid,
        stride=CHALLENGE.stride,
        joint=scenarios[0].joint,
    )
    predictions.refuse(
        drops_a_better_mode(probs, mode_valid, COUNTED_MODES), better_mode_dropped(COUNTED_MODES)
    )
    return predictions


def from_rows(predictions: Predictions, *, joint: bool) -> Iterator[ScenarioPrediction]:
    """Groups rows of 80 steps or 16 points by scenario. A single mode needs no probability."""
    positions, probs, source = predictions.positions, predictions.probs, predictions.source
    if positions.shape[2] not in (FUTURE, POINTS):
        raise InputError(
            f"{source}: {predictions.name_row(0)} has {positions.shape[2]} steps, expected {FUTURE} at 10 Hz "
            f"or {POINTS} at 2 Hz"
        )
    if positions.shape[2] == FUTURE:
        positions = positions[:, :, SAMPLED]
    if probs is None:
        if positions.shape[1] > 1:
            raise InputError(f"{source} has several modes and no probs, which a submission needs")
        probs = np.ones(positions.shape[:2])
    check_declared_type(predictions)
    mode_valid = predictions.counted_modes
    names, scenario, counts = np.unique(predictions.recording, return_inverse=True, return_counts=True)
    for name, rows in zip(names, np.split(scenario.argsort(stable=True), counts.cumsum()[:-1]), strict=True):
        ids, paths, scores, kept = predictions.agent_id[rows], positions[rows], probs[rows], mode_valid[rows]
        if not joint:
            yield ScenarioPrediction(str(name), ids[:, None], paths[:, :, None], scores, kept)
        elif len(rows) == 2 and np.allclose(scores[0], scores[1], atol=0, equal_nan=True):
            yield ScenarioPrediction(
                str(name), ids[None], paths.swapaxes(0, 1)[None], scores[:1], np.atleast_2d(kept.all(0))
            )
        else:
            raise InputError(
                f"{source}: scenario {str(name)!r} has objects {ids.tolist()}; a joint prediction is of two "
                "objects with the same probs"
            )
