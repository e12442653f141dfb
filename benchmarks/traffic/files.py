"""Writes towns and their traffic as Argoverse 2's maps and scenarios."""

from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.traffic import ID_PREFIX
from benchmarks.traffic.roads import LANE_WIDTH_M, Town, generate_town
from benchmarks.traffic.vehicles import Traffic, simulate
from jaxeval.av2.scenarios import DT, FOCAL, OBS_LEN, PRESENT, SCORED, SPLITS, STEPS

VEHICLES = 12
_UNSCORED = 1
_STRIDE = 10  # steps from one scenario to the next, each of which has the next vehicle as its focal agent
_SEEN_M, _SCORED_M = 80.0, 60.0
_BOUNDARY_POINTS = 6


def write_split(folder: Path, split: str, maps: int, scenarios: int, seed: int) -> None:
    """`scenarios` on each of `maps` towns. No town is in two splits, or depends on how many there are."""
    for number in range(maps):
        random = np.random.default_rng([seed, SPLITS.index(split), number])
        town = generate_town(random)
        traffic = simulate(town, VEHICLES, STEPS + _STRIDE * (scenarios - 1), random)
        names = [f"{ID_PREFIX}{seed}-{split}-{number:05}-{index:03}" for index in range(scenarios)]
        first_map, *other_maps = (folder / name / f"log_map_archive_{name}.json" for name in names)
        for index, name in enumerate(names):
            window = Traffic(*(array[:, _STRIDE * index :] for array in traffic))
            (folder / name).mkdir(parents=True)
            _write_scenario(folder / name, window, index % VEHICLES, OBS_LEN if split == "test" else STEPS)
        first_map.write_bytes(msgspec.json.encode(map_archive(town)))
        for path in other_maps:  # copies would be two thirds of the folder's size
            path.hardlink_to(first_map)


def map_archive(town: Town) -> dict[str, dict[str, dict[str, object]]]:
    def listed(points: np.ndarray) -> list[dict[str, float]]:
        return [{"x": point.real, "y": point.imag, "z": 0.0} for point in points.round(2).tolist()]

    lanes: dict[str, dict[str, object]] = {}
    for number, lane in enumerate(town.lanes):
        kept = np.linspace(0, len(lane.points) - 1, _BOUNDARY_POINTS).round().astype(int)
        centres, to_left = lane.points[kept], 1j * lane.directions[kept] * LANE_WIDTH_M / 2
        lanes[str(number)] = {
            "id": number,
            "is_intersection": lane.junction >= 0,
            "lane_type": "VEHICLE",
            "centerline": listed(centres),
            "left_lane_boundary": listed(centres + to_left),
            "right_lane_boundary": listed(centres - to_left),
            "left_lane_mark_type": "NONE",
            "right_lane_mark_type": "NONE",
            "left_neighbor_id": None,
            "right_neighbor_id": None,
            "predecessors": [other for other, each in enumerate(town.lanes) if number in each.successors],
            "successors": lane.successors,
        }
    areas: dict[str, dict[str, object]] = {
        str(number): {"id": number, "area_boundary": listed(ring)} for number, ring in enumerate(town.areas)
    }
    return {"drivable_areas": areas, "lane_segments": lanes, "pedestrian_crossings": {}}


def _write_scenario(folder: Path, traffic: Traffic, focal: int, steps: int) -> None:
    """The vehicle nearest to the focal one is the ego, and others near it are scored."""
    distance = np.abs(traffic.position[:, PRESENT] - traffic.position[focal, PRESENT])
    ego = np.argsort(distance)[1]
    ids, category = np.arange(VEHICLES).astype("U2"), np.where(distance < _SCORED_M, SCORED, _UNSCORED)
    ids[ego], category[ego], category[focal] = "AV", _UNSCORED, FOCAL
    seen = np.flatnonzero(distance <= max(_SEEN_M, distance[ego]))
    track, step = seen.repeat(steps), np.tile(np.arange(steps), len(seen))
    position, heading, speed = (array[track, step] for array in traffic)
    constants = {
        "object_type": "vehicle",
        "scenario_id": folder.name,
        "start_timestamp": 0.0,
        "end_timestamp": (STEPS - 1) * DT * 1e9,
        "num_timestamps": STEPS,
        "focal_track_id": ids[focal].item(),
        "city": "simulated",
    }
    columns = {
        "observed": step < OBS_LEN,
        "track_id": ids[track],
        "object_category": category[track],
        "timestep": step,
        "position_x": position.real,
        "position_y": position.imag,
        "heading": heading,
        "velocity_x": speed * np.cos(heading),
        "velocity_y": speed * np.sin(heading),
    }
    table = pa.table(columns | {name: pa.repeat(value, len(step)) for name, value in constants.items()})
    parquet.write_table(table, folder / f"scenario_{folder.name}.parquet")
