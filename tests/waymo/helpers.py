"""Inputs and comparisons that the Waymo tests share."""

import json
from pathlib import Path

import numpy as np

from benchmarks.waymo import synthetic
from jaxeval.waymo.files.messages import MESSAGES
from jaxeval.waymo.motion.inputs import MotionArrays
from tests.waymo.reference import NAMES

EDGE_RULES = Path(__file__).parent / "data" / "edge_rules.npz"
PRED, SCORE, TRACKS, VALID, INDICES, MASK, TYPES = INPUTS = MotionArrays._fields[:7]


def load_case(path):
    """A case's inputs, its configuration, and the official tables under our overlap rule."""
    with np.load(path) as case:
        expected = {name: case[f"expected_{name}"] for name in NAMES}
        expected["overlap_rate"] = case["expected_overlap_rate_best_score"]
        return {n: case[n] for n in INPUTS}, json.loads(case["config_json"].item()), expected


def assert_official(tables, counts, expected):
    """To 1e-5. The official code writes 0 or -1 where nothing was measured."""
    for name, table in expected.items():
        table, empty = np.asarray(table), counts[name] == 0
        assert np.isin(table[empty], [0, -1]).all(), name
        np.testing.assert_allclose(
            tables[name], np.where(empty, np.nan, table), rtol=0, atol=1e-5, err_msg=name
        )


def assert_tables(found, expected, atol=1e-5):
    assert tuple(found) == NAMES
    for name in NAMES:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=atol, err_msg=name)


def rough_arrays(seed, scenarios=8, *, agents=11, groups=3, modes=7, **options):
    """Traffic with tied and negative scores, long gaps, all three fillers and masked slots."""
    arrays = synthetic.op_arrays(seed, scenarios, agents=agents, groups=groups, modes=modes, **options)
    rng = np.random.default_rng(seed)
    valid = arrays[VALID]
    steps = valid.shape[-1]
    valid &= np.arange(steps) < rng.integers(1, 4 * steps, (scenarios, agents, 1))
    filler = rng.integers(-1, 2, (scenarios, agents, 1))
    for value in (-1, 0):
        arrays[TRACKS][~valid & (filler == value)] = value
    arrays[SCORE] = np.round(arrays[SCORE] * 8) / 4 - 1.5
    arrays[MASK] = rng.random(arrays[MASK].shape) > 0.15
    return arrays


def rows(arrays, which):
    return {name: array[which] for name, array in arrays.items()}


def straight_road(scenarios=1, modes=2):
    """In each scenario, one vehicle at 12 m/s along x that every mode predicts exactly."""
    tracks = np.zeros((scenarios, 1, 91, 7), np.float32)
    tracks[..., 0], tracks[..., 2:4], tracks[..., 5] = 1.25 * np.arange(91), (4, 2), 12
    return {
        PRED: np.tile(tracks[:, :, None, None, 15::5, :2], (1, 1, modes, 1, 1, 1)),
        SCORE: np.tile(np.arange(modes, 0, -1, dtype=np.float32), (scenarios, 1, 1)),
        TRACKS: tracks,
        VALID: np.ones((scenarios, 1, 91), bool),
        INDICES: np.zeros((scenarios, 1, 1), int),
        MASK: np.ones((scenarios, 1, 1), bool),
        TYPES: np.ones((scenarios, 1), int),
    }


def example_message(arrays, number):
    """One row of the op's arrays as a tf.Example, with two padding agents."""
    example = MESSAGES["Example"]()

    def add(key, kind, values):
        feature = MESSAGES["Feature"](**{kind: {"value": values}})
        example.features.feature.add(key=key.encode(), value=feature.SerializeToString())

    def add_by_agent(key, kind, array):
        padded = np.concatenate([array, np.full((2, *array.shape[1:]), -1)])
        add(f"state/{key}", kind, padded.ravel().tolist())

    agents = np.arange(arrays[TYPES].shape[1])
    wanted = np.isin(agents, arrays[INDICES][number][arrays[MASK][number]])
    add("scenario/id", "bytes_list", [synthetic.scenario_id(number).encode()])
    add_by_agent("id", "float_list", synthetic.object_ids(agents))
    add_by_agent("type", "float_list", arrays[TYPES][number])
    add_by_agent("tracks_to_predict", "int64_list", wanted)
    keys = ("x", "y", "length", "width", "bbox_yaw", "velocity_x", "velocity_y")
    for part, steps in {"past": np.s_[:10], "current": np.s_[10:11], "future": np.s_[11:]}.items():
        add_by_agent(f"{part}/valid", "int64_list", arrays[VALID][number, :, steps])
        for column, key in enumerate(keys):
            add_by_agent(f"{part}/{key}", "float_list", arrays[TRACKS][number, :, steps, column])
    return example
