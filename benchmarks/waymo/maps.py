"""Generates Waymo maps of the real records' sizes, and reads maps the usual way: a loop over points."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.waymo import synthetic
from jaxeval.files import replacing
from jaxeval.waymo.files.messages import SCHEMA, message_classes
from jaxeval.waymo.files.records import frame

# As in Waymo's own classes, points and signals are messages.
MESSAGES = message_classes(
    SCHEMA
    | {
        "MapPoint": SCHEMA["MapPoint"] | {"z": (3, "double")},
        "DynamicMapState": {"lane_states": (1, "LaneState[]")},
        **{
            name: SCHEMA[name] | {"points": (SCHEMA[name]["points"][0], "MapPoint[]")}
            for name in ("Lane", "Line", "StopSign", "Outline")
        },
    }
)
# For each kind: its first type code, its subtypes, its features in a map, and the most points in one.
KINDS = {
    "lane": (0, 4, 150, 100),
    "road_line": (5, 9, 40, 130),
    "road_edge": (14, 3, 50, 180),
    "stop_sign": (17, 0, 6, 1),
    "crosswalk": (18, 0, 4, 6),
    "speed_bump": (19, 0, 4, 6),
    "driveway": (20, 0, 4, 6),
}
_TEMPLATES, _SHARD_SCENARIOS = 4, 250


def map_message(random: np.random.Generator, share: float = 1, signals: int = 8) -> Any:
    """The map's fields of a Scenario: about 260 features with 15,000 points, or a `share` of the features."""
    message, centre = MESSAGES["ScenarioMap"](), random.uniform(-5000, 5000, 2)
    for kind, (_, subtypes, features, most_points) in KINDS.items():
        for _ in range(max(round(features * share), 1)):
            body = getattr(message.map_features.add(id=3 * len(message.map_features) + 1), kind)
            if subtypes:
                body.type = random.integers(subtypes)
            if kind == "lane":
                body.speed_limit_mph = random.choice([15, 25, 45])
            steps = random.normal(0.35, 0.05, (random.integers(1, most_points + 1), 2))
            for x, y in (centre + random.uniform(-100, 100, 2) + steps.cumsum(axis=0)).tolist():
                body.points.add(x=x, y=y, z=20.0)
    stops, first_states = centre + random.uniform(-30, 30, (signals, 2)), random.integers(0, 7, signals)
    for step in range(synthetic.CHALLENGE.track_steps):
        lane_states = message.dynamic_map_states.add().lane_states
        for number, (x, y) in enumerate(stops):
            state = first_states[number] + (step + 5 * number) // 45
            lane_states.add(lane=3 * number + 1, state=state, stop_point={"x": x, "y": y, "z": 20.0})
    return message


def generate(folder: Path, count: int) -> Path:
    """A split of `count` scenarios with maps, made unless it is there. They are copies of a few."""
    random, templates = np.random.default_rng(0), []
    for message in synthetic.scenario_messages(synthetic.op_arrays(0, _TEMPLATES, agents=80)):
        message.ClearField("scenario_id")
        templates.append(message.SerializeToString() + map_message(random).SerializeToString())
    folder.mkdir(parents=True, exist_ok=True)
    for start in range(0, count, _SHARD_SCENARIOS):
        if (path := folder / f"validation.tfrecord-{start:07}").exists():
            continue
        with replacing(path) as partial, partial.open("wb") as file:
            for number in range(start, min(start + _SHARD_SCENARIOS, count)):
                name = MESSAGES["Scenario"](scenario_id=synthetic.scenario_id(number).encode())
                file.write(frame(templates[number % _TEMPLATES] + name.SerializeToString()))
    return folder


def read_map_plainly(payload: bytes, steps: int) -> tuple[list[tuple[int, np.ndarray]], list[list[tuple]]]:
    """Each feature's type code and points, kind by kind; and each step's (lane, state, x, y) of signals."""
    message = MESSAGES["ScenarioMap"].FromString(payload)
    of_kind: dict[str, list[tuple[int, np.ndarray]]] = {kind: [] for kind in KINDS}
    for feature in message.map_features:
        kind = next(kind for kind in KINDS if feature.HasField(kind))
        body, (first_code, subtypes, *_) = getattr(feature, kind), KINDS[kind]
        points = np.array([(point.x, point.y) for point in body.points]).reshape(-1, 2)
        of_kind[kind].append((first_code + body.type if subtypes else first_code, points))
    signals = [
        [(each.lane, each.state, each.stop_point.x, each.stop_point.y) for each in step.lane_states]
        for step in message.dynamic_map_states[:steps]
    ]
    return [feature for features in of_kind.values() for feature in features], signals
