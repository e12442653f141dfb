"""Generates Argoverse 2 scenarios and a submission, of the real files' sizes and schema."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxeval.av2.scenarios import FOCAL, OBS_LEN, SCORED, STEPS
from jaxeval.files import replacing

TEMPLATES = 128
_PLACEHOLDER = str(uuid.UUID(int=2**128 - 1))
_TYPES = np.array(["vehicle"] * 7 + ["pedestrian", "static", "bus"])


def scenario_table(random: np.random.Generator, scenario_id: str, tracks: int | None = None) -> pa.Table:
    """A scenario like the real ones: 40 to 110 tracks, 1 to 8 of them scored, on a grid about half full."""
    tracks = tracks or int(random.integers(40, 111))
    category = np.zeros(tracks, np.int64)
    category[: max(tracks // 6, 8)] = 1
    category[: random.integers(1, 9)] = SCORED
    category[0] = FOCAL
    category = random.permutation(category)
    lengths = np.where(category > 0, STEPS, random.integers(10, 70, tracks))
    starts = random.integers(0, STEPS + 1 - lengths)
    track, step = np.nonzero(
        (np.arange(STEPS) >= starts[:, None]) & (np.arange(STEPS) < (starts + lengths)[:, None])
    )
    velocity = random.normal(0, 4, (tracks, 1, 2)) + random.normal(0, 0.1, (tracks, STEPS, 2)).cumsum(axis=1)
    position = (
        random.uniform(-7000, 7000, 2) + random.normal(0, 30, (tracks, 1, 2)) + velocity.cumsum(axis=1) / 10
    )
    ids = np.sort(random.choice(np.arange(100_000, 200_000), tracks, replace=False)).astype(str)
    position, velocity = position[track, step], velocity[track, step]
    constants = {
        "scenario_id": scenario_id,
        "start_timestamp": 3.16e17,
        "end_timestamp": 3.16e17 + 10.9e9,
        "num_timestamps": STEPS,
        "focal_track_id": str(ids[category.argmax()]),
        "city": "austin",
    }
    return pa.table(
        {
            "observed": step < OBS_LEN,
            "track_id": ids[track],
            "object_type": random.choice(_TYPES, tracks)[track],
            "object_category": category[track],
            "timestep": step,
            "position_x": position[:, 0],
            "position_y": position[:, 1],
            "heading": np.arctan2(velocity[:, 1], velocity[:, 0]),
            "velocity_x": velocity[:, 0],
            "velocity_y": velocity[:, 1],
        }
        | {name: np.full(len(step), value) for name, value in constants.items()}
    )


def generate(folder: Path, count: int) -> tuple[Path, Path]:
    """A split of `count` scenarios and a single-agent submission for it, made unless they are there.

    The scenarios are copies of a few under ids of their own. Every forecast is different.
    """
    split, submission = folder / "val", folder / "submission.parquet"
    if submission.exists():
        return split, submission
    random = np.random.default_rng(0)
    templates = [_template(scenario_table(random, _PLACEHOLDER)) for _ in range(min(count, TEMPLATES))]
    ids = [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(count)]
    for number, name in enumerate(ids):
        (split / name).mkdir(parents=True, exist_ok=True)
        content = templates[number % len(templates)][0].replace(_PLACEHOLDER.encode(), name.encode())
        (split / name / f"scenario_{name}.parquet").write_bytes(content)

    chosen = np.arange(count * 6) // 6 % len(templates)
    focal, future = (np.array([template[part] for template in templates])[chosen] for part in (1, 2))
    future += random.normal(0, 0.3, future.shape).cumsum(axis=1)
    offsets = np.arange(len(future) + 1, dtype=np.int32) * future.shape[1]
    columns = {
        "scenario_id": np.repeat(ids, 6),
        "track_id": focal,
        "probability": random.dirichlet(np.ones(6), count).ravel(),
        "predicted_trajectory_x": pa.ListArray.from_arrays(offsets, future[..., 0].ravel()),
        "predicted_trajectory_y": pa.ListArray.from_arrays(offsets, future[..., 1].ravel()),
    }
    with replacing(submission) as file:
        pq.write_table(pa.table(columns), file)  # as av2's writer does, through pandas
    return split, submission


def _template(table: pa.Table) -> tuple[bytes, str, np.ndarray]:
    """The file's bytes, with the scenario id uncompressed so that it can be replaced, and the focal track."""
    sink = pa.BufferOutputStream()
    compression = dict.fromkeys(table.column_names, "snappy") | {"scenario_id": "none"}
    pq.write_table(table, sink, compression=compression)
    focal = table.filter(table["object_category"].to_numpy() == FOCAL)[OBS_LEN:]
    future = np.stack([focal["position_x"], focal["position_y"]], axis=-1)
    return sink.getvalue().to_pybytes(), focal["track_id"][0].as_py(), future
