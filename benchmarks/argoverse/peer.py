"""Scoring as users build it today, from the av2 package's readers and per-mode functions."""

from pathlib import Path
from typing import Any

import numpy as np
from av2.datasets.motion_forecasting.eval import metrics
from av2.datasets.motion_forecasting.eval.submission import ChallengeSubmission
from av2.datasets.motion_forecasting.scenario_serialization import load_argoverse_scenario_parquet
from av2.geometry.interpolate import compute_midpoint_line
from av2.map.map_api import ArgoverseStaticMap

from benchmarks.argoverse.maps import map_path


def focal_future(file: str | Path) -> np.ndarray:
    scenario = load_argoverse_scenario_parquet(Path(file))
    (focal,) = (track for track in scenario.tracks if track.track_id == scenario.focal_track_id)
    return np.array([state.position for state in focal.object_states[50:]])


def read_submission(file: Path) -> dict[str, Any]:
    return ChallengeSubmission.from_parquet(file).predictions


def single_agent(modes: np.ndarray, truth: np.ndarray, probs: np.ndarray) -> dict[str, Any]:
    """For one agent: `[K, T, 2]`, `[T, 2]` and `[K]`."""
    ade, fde = metrics.compute_ade(modes, truth), metrics.compute_fde(modes, truth)
    missed, brier = (
        metrics.compute_is_missed_prediction(modes, truth),
        metrics.compute_brier_fde(modes, truth, probs),
    )
    best, likeliest = fde.argmin(), probs.argmax()
    return {
        "minADE_6": ade.min(),
        "minFDE_6": fde[best],
        "MR_6": missed[best],
        "brier-minFDE_6": brier[best],
        "ADE_at_minFDE_6": ade[best],
        "minADE_1": ade[likeliest],
        "minFDE_1": fde[likeliest],
        "MR_1": missed[likeliest],
        "brier-minFDE_1": fde[likeliest],
    }


def multi_agent(worlds: np.ndarray, truth: np.ndarray, probs: np.ndarray) -> dict[str, Any]:
    """For one scenario of M actors: `[M, K, T, 2]`, `[M, T, 2]` and `[K]`. Actors' flags are `[M]`."""
    ade, fde = metrics.compute_world_ade(worlds, truth), metrics.compute_world_fde(worlds, truth)
    missed, collided = metrics.compute_world_misses(worlds, truth), metrics.compute_world_collisions(worlds)
    best, likeliest = fde.argmin(), probs.argmax()
    return {
        "avgMinADE_6": ade.min(),
        "avgMinFDE_6": fde[best],
        "avgBrierMinFDE_6": metrics.compute_world_brier_fde(worlds, truth, probs)[best],
        "avgADE_at_minFDE_6": ade[best],
        "actorMR_6": missed[:, best],
        "actorCR_6": collided[:, best],
        "avgMinADE_1": ade[likeliest],
        "avgMinFDE_1": fde[likeliest],
        "actorMR_1": missed[:, likeliest],
        "actorCR_1": collided[:, likeliest],
    }


def means(results: list[dict[str, Any]]) -> dict[str, float]:
    """Over the scenarios, with actors pooled."""
    return {key: float(np.hstack([result[key] for result in results]).mean()) for key in results[0]}


def centrelines(file: str | Path) -> np.ndarray:
    """`[lanes, 20, 2]` from the map beside a scenario, as DeMo's extractor takes them."""
    lanes = ArgoverseStaticMap.from_json(map_path(Path(file).parent)).vector_lane_segments.values()
    lines = (
        compute_midpoint_line(lane.left_lane_boundary.xyz, lane.right_lane_boundary.xyz, 20) for lane in lanes
    )
    return np.array([line[:, :2] for line, _ in lines])
