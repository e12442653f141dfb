"""Scenario files read row by row, a fixed forecast for them, and files written without the product."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SCALES = np.array([1, 1, 1, 0.6, 1.3, 0.2])
DEGREES = np.array([10, 0, -10, 0, 0, 0])
PROBS = np.array([0.10, 0.35, 0.05, 0.25, 0.18, 0.07])


def write_split(folder, tables):
    for name, table in tables.items():
        (folder / name).mkdir(parents=True)
        pq.write_table(table, folder / name / f"scenario_{name}.parquet")
    return folder


def plain_tracks(split):
    """Every track by (scenario, track), in float64 with NaN where it has no state."""
    tracks = {}
    for path in sorted(split.glob("*/scenario_*.parquet")):
        for row in pq.read_table(path).to_pylist():
            key = row["scenario_id"], row["track_id"]
            if key not in tracks:
                state = np.full((110, 5), np.nan)
                tracks[key] = SimpleNamespace(
                    state=state,
                    position=state[:, :2],
                    velocity=state[:, 2:4],
                    heading=state[:, 4],
                    category=row["object_category"],
                    type=row["object_type"],
                )
            columns = "position_x", "position_y", "velocity_x", "velocity_y", "heading"
            tracks[key].state[row["timestep"]] = [row[name] for name in columns]
    for track in tracks.values():
        track.valid = ~np.isnan(track.heading)
    return tracks


def fan(history, steps=60):
    """Six straight modes `[..., 6, steps, 2]` from the last step of `history`, scaled and turned."""
    points = history[..., 0] + 1j * history[..., 1]
    step = (points[..., -1] - points[..., -2])[..., None] * SCALES * np.exp(1j * np.radians(DEGREES))
    modes = points[..., -1, None, None] + step[..., None] * np.arange(1, steps + 1)
    return np.stack([modes.real, modes.imag], axis=-1)


def forecast_arrays(tracks, *, multi_agent=False, probs=PROBS):
    """The writer's keywords for the fan of each focal, or each scored, track."""
    keys = [key for key, track in tracks.items() if track.category >= (2 if multi_agent else 3)]
    return {
        "scenario_id": np.array([key[0] for key in keys]),
        "track_id": np.array([key[1] for key in keys]),
        "positions": np.array([fan(tracks[key].position[:50]) for key in keys]),
        "probs": np.tile(probs, (len(keys), 1)),
    }


def submission_rows(arrays):
    return [
        {
            "scenario_id": str(scenario),
            "track_id": str(track),
            "probability": float(probability),
            "predicted_trajectory_x": mode[:, 0].tolist(),
            "predicted_trajectory_y": mode[:, 1].tolist(),
        }
        for scenario, track, modes, probs in zip(*arrays.values(), strict=True)
        for mode, probability in zip(modes, probs, strict=True)
    ]


def write_rows(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def agents_of(data):
    """Each agent of a data set by (recording, id), as its batch and its place in it."""
    return {
        (str(batch.recording[scene]), str(batch.agent_id[scene, slot])): (batch, (scene, slot))
        for batch in data.batches(4)
        for scene, slot in zip(*np.nonzero(batch.observed.valid.any(axis=-1)), strict=True)
    }


# The names in the official evaluators' stored values, and ours.
SINGLE = {
    "minADE6_independent": "minADE_6",
    "minADE6_at_best_fde": "ADE_at_minFDE_6",
    "minFDE6": "minFDE_6",
    "MR6": "MR_6",
    "brier_minFDE6": "brier-minFDE_6",
    "minADE1": "minADE_1",
    "minFDE1": "minFDE_1",
    "MR1": "MR_1",
}
WORLDS = {
    "avgMinADE6_independent": "avgMinADE_6",
    "avgMinADE6_at_best_fde": "avgADE_at_minFDE_6",
    "avgMinFDE6": "avgMinFDE_6",
    "avgBrierMinFDE6": "avgBrierMinFDE_6",
    "avgMinADE1": "avgMinADE_1",
    "avgMinFDE1": "avgMinFDE_1",
    "actorMR6_pooled": "actorMR_6",
    "actorCR6_pooled": "actorCR_6",
}


def assert_close(found, wanted, keys=None):
    """To 1e-5. `keys` maps the wanted names to ours, where they differ."""
    for theirs, ours in (keys or {key: key for key in wanted}).items():
        np.testing.assert_allclose(found[ours], wanted[theirs], rtol=0, atol=1e-5, err_msg=ours)
