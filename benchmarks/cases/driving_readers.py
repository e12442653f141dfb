"""Reading generated Argoverse 1 files beside pandas, and generated nuScenes tables beside the devkit."""

import importlib.util
import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Case, SelfTimed, Settings
from jaxeval import nuscenes
from jaxeval.av1 import scenes as av1
from jaxeval.data.scenes import Role, Source
from jaxeval.nuscenes.splits import scene_names

_SEQUENCES = {"small": 32, "validation": 39_472}
_TEMPLATES = 1024  # distinct files; the others are links to them
_COMPARED = 512  # sequences that pandas reads
_DRIVES = {"small": 4, "validation": 850}
# As in v1.0-trainval: 1.2 million annotations, 2.6 million poses, and about 9,000 agents in val.
_SAMPLES, _INSTANCES, _POSES_PER_SAMPLE, _LISTED = 40, 34, 77, 3


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        if size in _SEQUENCES:
            yield _av1(size, settings.scratch / f"av1_{size}")
            yield _nuscenes(size, settings.scratch / f"nuscenes_{size}")


def _scored_futures(source: Source) -> np.ndarray:
    futures = []
    for scenes in source.chunks:
        scored = scenes.role == Role.SCORED
        origin = np.repeat(scenes.origin, scenes.agent_count, axis=0)[scored, None]
        futures.append(scenes.position[scored, source.info.obs_len :] + origin)
    return np.concatenate(futures)


def _av1(size: str, folder: Path) -> Case:
    """pandas only parses each file and picks the AGENT. Ours also builds and checks every track."""
    import pandas as pd

    count = _SEQUENCES[size]
    if not (folder / f"{count}.csv").exists():
        _write_sequences(folder, count)
    files = av1.sequence_files(folder)[:_COMPARED]

    def theirs() -> SelfTimed:
        start, futures = time.perf_counter(), []
        for frame in map(pd.read_csv, files):
            is_agent = (frame["OBJECT_TYPE"] == "AGENT").to_numpy()
            futures.append(np.stack([frame[axis].to_numpy()[is_agent][20:] for axis in "XY"], axis=-1))
        return SelfTimed(np.array(futures), (time.perf_counter() - start) * count / len(files))

    name = f"Read {count:,} AV1 sequences with all their tracks (pandas reads {len(files)}, scaled)"
    return Case(
        name,
        size,
        "host",
        lambda: _scored_futures(av1.read(folder))[:_COMPARED],
        {"pandas": theirs},
        repeats=1,
    )


def _write_sequences(folder: Path, count: int) -> None:
    """About 38 tracks and 950 rows each, as the real files have."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"{number + 1}.csv"
        path.unlink(missing_ok=True)
        if number >= _TEMPLATES:
            os.link(folder / f"{number % _TEMPLATES + 1}.csv", path)
            continue
        kinds = ["AV", "AGENT"] + ["OTHERS"] * random.integers(6, 66)
        ids = [f"00000000-0000-0000-0000-{code:012}" for code in random.choice(10**5, len(kinds), False)]
        start, length = random.integers(-20, 45, len(kinds)), random.integers(21, 50, len(kinds))
        start[:2], length[:2] = 0, 50
        times = (3.16e8 + random.uniform(0.09, 0.11, 50).cumsum()).tolist()
        points = (2000 + random.normal(0.5, 0.3, (50, len(kinds), 2)).cumsum(axis=0)).tolist()
        age = np.arange(50)[:, None] - start
        rows = (
            f"{times[step]},{ids[track]},{kinds[track]},{points[step][track][0]},{points[step][track][1]},PIT\n"
            for step, track in np.argwhere((age >= 0) & (age < length)).tolist()
        )
        path.write_text("TIMESTAMP,TRACK_ID,OBJECT_TYPE,X,Y,CITY_NAME\n" + "".join(rows))


def _nuscenes(size: str, root: Path) -> Case:
    """The real sample_data.json, which only the devkit loads, is left empty here."""
    if not (root / "maps/prediction/prediction_scenes.json").exists():
        _write_tables(root, _DRIVES[size])

    def theirs() -> np.ndarray:
        from nuscenes import NuScenes
        from nuscenes.eval.prediction.splits import get_prediction_challenge_split
        from nuscenes.prediction import PredictHelper

        helper = PredictHelper(NuScenes("v1.0-trainval", str(root), verbose=False))
        agents = [name.split("_") for name in get_prediction_challenge_split("val", str(root))]
        return np.array([helper.get_future_for_agent(*agent, 6, in_agent_frame=False) for agent in agents])

    name = f"Read nuScenes' val split from tables of {_DRIVES[size] * _SAMPLES * _INSTANCES:,} annotations"
    peers = {"nuscenes-devkit": theirs} if importlib.util.find_spec("nuscenes") else {}
    return Case(
        name, size, "host", lambda: _scored_futures(nuscenes.read(root, split="val")), peers, repeats=1
    )


def _token(kind: int, *numbers: int) -> str:
    return f"{kind:02x}" + "".join(f"{number:010x}" for number in numbers).zfill(30)


def _write_tables(root: Path, count: int) -> None:
    names = [name for split in ("val", "train_val", "train") for name in scene_names(split)][:count]
    drives, random = range(count), np.random.default_rng(0)
    samples = [(drive, step) for drive in drives for step in range(_SAMPLES)]

    def stamp(drive: int, step: int) -> int:
        return 1_533_000_000_000_000 + drive * 10**8 + step * 500_000

    def annotations() -> Iterator[dict[str, object]]:
        for drive in drives:
            points = (1000 + random.normal(2, 1, (_INSTANCES, _SAMPLES, 3)).cumsum(axis=1)).round(3).tolist()
            for instance, step in np.ndindex(_INSTANCES, _SAMPLES):
                yield {
                    "token": _token(4, drive, instance, step),
                    "sample_token": _token(2, drive, step),
                    "instance_token": _token(3, drive, instance),
                    "visibility_token": "4",
                    "attribute_tokens": [_token(0)],
                    "translation": points[instance][step],
                    "size": [1.912, 4.637, 1.704],
                    "rotation": [0.7146328005795984, 0.0, 0.0, 0.6994997929490472],
                    "prev": _token(4, drive, instance, step - 1) if step else "",
                    "next": _token(4, drive, instance, step + 1) if step + 1 < _SAMPLES else "",
                    "num_lidar_pts": 10,
                    "num_radar_pts": 0,
                }

    pose = {
        "rotation": [0.57203203, -0.00169777, 0.01179800, -0.82014466],
        "translation": [411.3, 1180.9, 0.0],
    }
    tables: dict[str, Iterable[object]] = {
        **dict.fromkeys(("attribute", "visibility", "sensor", "calibrated_sensor", "sample_data"), ()),
        "map": [{"token": "map", "filename": "maps/blank.png", "log_tokens": ["log"]}],
        "log": [{"token": "log", "location": "boston-seaport"}],
        "category": [{"token": "car", "name": "vehicle.car"}],
        "scene": ({"token": _token(1, d), "name": names[d], "log_token": "log"} for d in drives),
        "sample": (
            {"token": _token(2, *at), "timestamp": stamp(*at), "scene_token": _token(1, at[0])}
            for at in samples
        ),
        "instance": (
            {"token": _token(3, *at), "category_token": "car"} for at in np.ndindex(count, _INSTANCES)
        ),
        "sample_annotation": annotations(),
        "ego_pose": (
            {"token": _token(5, *at, sweep), "timestamp": stamp(*at) + 6000 * sweep, **pose}
            for at in samples
            for sweep in range(_POSES_PER_SAMPLE)
        ),
    }
    for folder in ("v1.0-trainval", "maps/prediction"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "maps/blank.png").touch()
    for table, records in tables.items():
        with (root / f"v1.0-trainval/{table}.json").open("w") as file:
            file.write("[")
            file.writelines((",\n" if i else "") + json.dumps(record) for i, record in enumerate(records))
            file.write("]")
    listing = {
        names[d]: [f"{_token(3, d, i)}_{_token(2, d, step)}" for step in range(4, 24) for i in range(_LISTED)]
        for d in drives
    }
    (root / "maps/prediction/prediction_scenes.json").write_text(json.dumps(listing))
