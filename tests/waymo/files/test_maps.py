"""Waymo's maps in both record forms, and what a predictor may not learn."""

import json

import jax
import numpy as np
import pytest

import jaxeval
from benchmarks.waymo import synthetic
from benchmarks.waymo.maps import MESSAGES, map_message, read_map_plainly
from jaxeval import InputError, MapType
from jaxeval.waymo.files.records import frame, read_records

WINDOWS = [({}, 10), ({"windows": "unitraj"}, 20), ({"windows": "unitraj", "start_frame": 7}, 27)]


def prepared(path, *payloads, **options):
    path.write_bytes(b"".join(map(frame, payloads)))
    return jaxeval.prepare("waymo", path, maps=True, **options)


def in_world(batch):
    road_map = batch.observed.map
    moved = {name: batch.to_world(getattr(road_map, name)) for name in ("points", "signal_position")}
    return jax.tree.map(lambda array: array[0], road_map._replace(**moved))


def check_type_codes(found, expected):
    assert set(found.type[found.valid[:, 0]]) == set(map(int, expected))
    for code, values in expected.items():
        chosen = found.valid & (found.type == int(code))[:, None]
        assert chosen.sum() == values["points"]
        assert len(set(found.feature[chosen[:, 0]])) == values["features"]
        np.testing.assert_allclose(found.points[chosen].sum(axis=0), values["sum_xyz"][:2], rtol=0, atol=2e-3)


@pytest.fixture
def tracks():
    arrays = synthetic.op_arrays(2, 1, agents=7, groups=3)
    arrays["object_type"][:], arrays["ground_truth_is_valid"][:] = 1, True
    return next(synthetic.scenario_messages(arrays))


@pytest.fixture
def road_map():
    return map_message(np.random.default_rng(3), share=0.05, signals=3)


@pytest.fixture
def expected(real_data):
    return json.loads((real_data / "waymo/real/expected_maps.json").read_text())


@pytest.fixture
def example(real_data):
    (path,) = (real_data / "waymo/real/tf_example").iterdir()
    return MESSAGES["Example"].FromString(next(read_records(path)))


@pytest.mark.parametrize("windows", ["challenge", "unitraj"])
def test_real_scenarios_have_the_official_values(real_data, expected, windows):
    for values in expected["scenarios"].values():
        data = jaxeval.prepare("waymo", real_data / "waymo/real" / values["file"], maps=True, windows=windows)
        found = in_world(data.scene(0))
        check_type_codes(found, values["type_codes"])
        assert found.valid.any(axis=1).sum() == values["pieces_of_20_points"]
        limits = found.speed_limit[np.unique(found.feature, return_index=True)[1]]
        assert limits.sum() / 0.44704 == pytest.approx(values["lanes"]["speed_limit_mph_sum"])
        present, shown = values["signals"]["present"], found.signal_valid[:, 10]
        assert found.signal_state[shown, 10].tolist() == [signal["state"] for signal in present]
        stops = np.reshape([signal["stop_point"][:2] for signal in present], (-1, 2))
        np.testing.assert_allclose(found.signal_position[shown], stops, rtol=0, atol=1e-4)
        for feature, stop in zip(found.signal_feature[shown], stops, strict=True):
            lane = found.points[found.valid & (found.feature == feature)[:, None]]
            assert np.linalg.norm(lane - stop, axis=1).min() < 1
        assert not any("converter" in note for note in data.info.notes)


def test_the_real_example_has_the_official_values_and_says_that_it_is_full(real_data, expected):
    data, values = (
        jaxeval.prepare("waymo", real_data / "waymo/real/tf_example", maps=True),
        expected["tf_example"],
    )
    found = in_world(data.scene(0))
    check_type_codes(found, values["type_codes"])
    states = np.compress(values["present_signal_valid"], values["present_signal_states"])
    assert sorted(found.signal_state[found.signal_valid[:, -1], -1]) == sorted(states)
    assert f"1 of the scenarios, such as {values['scenario_id']}" in jaxeval.load(data.path).info.notes[-1]


def test_a_folder_may_mix_the_two_forms(tmp_path, example, tracks, road_map):
    scenario = tracks.SerializeToString() + road_map.SerializeToString()
    data = prepared(tmp_path / "a.tfrecord", scenario, example.SerializeToString())
    assert [data.scene(index).observed.map.speed_limit.any() for index in (0, 1)] == [True, False]


@pytest.mark.parametrize(("options", "present"), WINDOWS)
@pytest.mark.parametrize("lacks_a_coordinate", [False, True])
def test_a_map_is_read_as_a_plain_loop_reads_it(
    tmp_path, tracks, road_map, options, present, lacks_a_coordinate
):
    if lacks_a_coordinate:
        road_map.map_features[1].lane.points[0].ClearField("x")
    road_map.map_features[2].lane.ClearField("points")
    road_map.map_features.reverse()
    del road_map.dynamic_map_states[9].lane_states[1]
    for step, states in enumerate(road_map.dynamic_map_states):
        states.lane_states[0].state = step % 9
    payload = tracks.SerializeToString() + road_map.SerializeToString()
    found = in_world(prepared(tmp_path / "a.tfrecord", payload, **options).scene(0))
    features, signals = read_map_plainly(payload, present + 1)
    for number, (code, points) in enumerate(features, 1):
        pieces = found.feature == number
        assert found.type[pieces].tolist() == [code] * -(-len(points) // 20)
        np.testing.assert_allclose(found.points[pieces][found.valid[pieces]], points, rtol=0, atol=1e-3)
    for step, expected in enumerate(signals[-found.signal_state.shape[1] :]):
        shown = found.signal_valid[:, step]
        rows = np.column_stack([found.signal_state[shown, step], found.signal_position[shown]])
        np.testing.assert_allclose(rows, np.array(expected)[:, 1:], rtol=0, atol=1e-3)
    assert found.drivable_edges.shape == (0, 2, 2) and MapType.DRIVEWAY in found.type


def test_a_bad_map_is_refused_by_its_scenario(tmp_path, tracks, road_map):
    name, whole = tracks.scenario_id.decode(), tracks.SerializeToString()
    road_map.map_features[0].lane.points[0].y = np.nan
    cut_feature = b"\x42\x03\x1a\x7f\x08"
    for part, message in (
        (b"", "an empty map"),
        (cut_feature, "well-formed"),
        (road_map.SerializeToString(), "NaN"),
    ):
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            prepared(tmp_path / "a.tfrecord", whole + part)
        assert len(jaxeval.prepare("waymo", tmp_path / "a.tfrecord")) == 1


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [("xyz", None, "has no map"), ("id", [1, 2], "cut off"), ("valid", [0] * 20_000, "empty map")],
)
def test_a_bad_example_map_is_refused_by_its_scenario(tmp_path, example, expected, key, values, message):
    (entry,) = (each for each in example.features.feature if each.key == f"roadgraph_samples/{key}".encode())
    if values is None:
        example.features.feature.remove(entry)
    else:
        entry.value = MESSAGES["Feature"](int64_list={"value": values}).SerializeToString()
    with pytest.raises(InputError, match=f"{expected['tf_example']['scenario_id']}.*{message}"):
        prepared(tmp_path / "a.tfrecord", example.SerializeToString())


def test_real_agents_are_described_as_the_records_have_them(real_data):
    for path in (real_data / "waymo/real/scenarios").iterdir():
        message = synthetic.PLAIN_MESSAGES["Scenario"].FromString(next(read_records(path)))
        batch = jaxeval.prepare("waymo", path).scene(0)
        observed, seen = batch.observed, [t for t in message.tracks if any(s.valid for s in t.states[:11])]
        ids, rows = [track.id for track in seen], np.s_[0, : len(seen)]
        last = [[state for state in track.states[:11] if state.valid][-1] for track in seen]
        asked = sorted(ids.index(message.tracks[each.track_index].id) for each in message.tracks_to_predict)
        assert batch.agent_id[rows].tolist() == ids
        assert observed.agent_type[rows].tolist() == [track.object_type for track in seen]
        assert observed.size[rows].tolist() == [[state.length, state.width] for state in last]
        assert np.flatnonzero(observed.is_ego).tolist() == [
            ids.index(message.tracks[message.sdc_track_index].id)
        ]
        assert np.flatnonzero(observed.to_predict).tolist() == asked
        assert observed.predict_slots[observed.predict_slots >= 0].tolist() == asked
        assert (observed.scene.recording[0], observed.scene.frame[0]) == (message.scenario_id.decode(), 10)


@pytest.mark.parametrize(("options", "present"), WINDOWS)
def test_the_future_changes_nothing_observed(tmp_path, tracks, road_map, options, present):
    def scene():
        payload = tracks.SerializeToString() + road_map.SerializeToString()
        return prepared(tmp_path / "a.tfrecord", payload, **options).scene(0)

    before, vanishing = scene(), tracks.tracks[min(each.track_index for each in tracks.tracks_to_predict)]
    for track in tracks.tracks:
        for state in track.states[present + 1 :]:
            state.center_x, state.length, state.heading, state.velocity_y = state.center_x + 9, 7, 1, 2
            state.valid = track.id != vanishing.id
    for number in range(30):  # enough to need a wider bucket
        tracks.tracks.add(id=number, object_type=1, states=[{"valid": step > present} for step in range(91)])
    for states in road_map.dynamic_map_states[present + 1 :]:
        states.lane_states[0].state, states.lane_states[1].stop_point.x = 8, 5
        states.lane_states.add(lane=0, state=6)
    after = scene()
    assert not np.array_equal(before.target, after.target)
    jax.tree.map(np.testing.assert_array_equal, before.observed, after.observed)


@pytest.mark.parametrize(("options", "present"), WINDOWS[:2])
def test_the_future_of_an_example_changes_nothing_observed(tmp_path, example, options, present):
    before = prepared(tmp_path / "a.tfrecord", example.SerializeToString(), **options).scene(0)
    for entry in example.features.feature:
        if b"/future/" not in entry.key or entry.key.endswith(b"valid"):
            continue
        feature = MESSAGES["Feature"].FromString(entry.value)
        values = feature.float_list.value or feature.int64_list.value
        changed = np.array(values)
        by_step = changed.reshape(-1, 80).T if entry.key.startswith(b"state") else changed.reshape(80, -1)
        by_step[present - 10 :] += 1
        values[:] = changed.tolist()
        entry.value = feature.SerializeToString()
    after = prepared(tmp_path / "a.tfrecord", example.SerializeToString(), **options).scene(0)
    assert not np.array_equal(before.target, after.target)
    jax.tree.map(np.testing.assert_array_equal, before.observed, after.observed)
