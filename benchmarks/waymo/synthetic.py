"""Seeded traffic in the shapes and file formats of the Waymo Open Motion Dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.waymo import MotionConfig
from jaxeval.waymo.files.messages import SCHEMA, message_classes
from jaxeval.waymo.files.predictions import ScenarioPrediction
from jaxeval.waymo.files.records import frame
from jaxeval.waymo.files.states import COLUMNS

Arrays = dict[str, np.ndarray]
CHALLENGE = MotionConfig()

# As in Waymo's own classes, a track's states are messages.
PLAIN_MESSAGES = message_classes(SCHEMA | {"Track": SCHEMA["Track"] | {"states": (3, "ObjectState[]")}})


def op_arrays(
    seed: int,
    scenarios: int,
    *,
    agents: int = 128,
    groups: int = 8,
    modes: int = 6,
    members: int = 1,
    config: MotionConfig = CHALLENGE,
) -> Arrays:
    """The official op's inputs: agents on arcs, kilometres from the origin, 10% of states invalid."""
    rng = np.random.default_rng(seed)
    each = (scenarios, agents, 1)
    dt = 1 / config.track_steps_per_second
    time = np.arange(config.track_steps) * dt
    heading = rng.uniform(-7, 7, each) + rng.normal(0, 0.25, each) * time
    speed = rng.uniform(0, 14, each) * rng.choice([0.02, 0.3, 1, 1], each)
    velocity = speed[..., None] * np.stack([np.cos(heading), np.sin(heading)], -1)
    reach = 6 * agents**0.5
    start = rng.uniform(-5000, 5000, (scenarios, 1, 1, 2)) + rng.uniform(-reach, reach, (*each, 2))
    tracks = np.empty((*heading.shape, 7), np.float32)
    tracks[..., :2] = start + velocity.cumsum(2) * dt
    tracks[..., 2:4] = rng.uniform([1, 0.6], [6, 2.4], (*each, 2))
    tracks[..., 4], tracks[..., 5:] = heading, velocity

    order = rng.random((scenarios, agents)).argsort(1)
    indices = order[:, : groups * members].reshape(scenarios, groups, members)
    future = tracks[np.arange(scenarios)[:, None, None], indices][:, :, None, :, config.sampled, :2]
    drift = rng.normal(0, 3, (scenarios, groups, modes, members, 1, 2))
    pred = future + drift * np.linspace(0.1, 1, config.points)[:, None]
    pred += rng.normal(0, 0.05, pred.shape)
    valid = rng.random(heading.shape) > 0.1
    valid[..., 0] = True
    return {
        "prediction_trajectory": pred.astype(np.float32),
        "prediction_score": rng.random((scenarios, groups, modes), np.float32),
        "ground_truth_trajectory": tracks,
        "ground_truth_is_valid": valid,
        "prediction_ground_truth_indices": indices,
        "prediction_ground_truth_indices_mask": np.ones(indices.shape, bool),
        "object_type": rng.choice([1, 1, 1, 2, 2, 3, 4], (scenarios, agents)),
    }


def object_ids(rows: np.ndarray) -> np.ndarray:
    """Ids that cannot be mistaken for rows."""
    return 1000 + 7 * rows


def scenario_id(number: int) -> str:
    """An id in the data set's form."""
    return f"{number + 0xA << 44:016x}"


def scenario_messages(arrays: Arrays) -> Iterator[Any]:
    """One Scenario for each row of the op's arrays. Fields that are 0 are left out."""
    for number, tracks in enumerate(arrays["ground_truth_trajectory"]):
        message = PLAIN_MESSAGES["Scenario"](scenario_id=scenario_id(number).encode())
        valid = arrays["ground_truth_is_valid"][number]
        for row, object_id in enumerate(object_ids(np.arange(len(tracks))).tolist()):
            track = message.tracks.add(id=object_id, object_type=arrays["object_type"][number, row])
            for state, flag in zip(tracks[row].tolist(), valid[row].tolist(), strict=True):
                fields = {name: value for name, value in zip(COLUMNS, state, strict=True) if value}
                track.states.add(center_z=1.0, valid=flag, **fields)
        for row in _predicted(arrays, number)[1].ravel().tolist():
            message.tracks_to_predict.add(track_index=row)
        yield message


def write_records(path: Path, messages: Any) -> Path:
    """Writes messages as a TFRecord file."""
    with path.open("wb") as file:
        file.writelines(frame(message.SerializeToString()) for message in messages)
    return path


def scenario_predictions(arrays: Arrays) -> Iterator[ScenarioPrediction]:
    """The predictions that go with `scenario_messages`."""
    for number, trajectory in enumerate(arrays["prediction_trajectory"]):
        kept, rows = _predicted(arrays, number)
        score = arrays["prediction_score"][number, kept]
        yield ScenarioPrediction(scenario_id(number), object_ids(rows), trajectory[kept], score)


def _predicted(arrays: Arrays, number: int) -> tuple[np.ndarray, np.ndarray]:
    kept = arrays["prediction_ground_truth_indices_mask"][number].all(-1)
    return kept, arrays["prediction_ground_truth_indices"][number, kept]
