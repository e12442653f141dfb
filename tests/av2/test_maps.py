"""Argoverse 2's maps beside av2's values and a plain reading, and what a predictor may not learn."""

import json
import re

import jax
import numpy as np
import pyarrow as pa
import pytest

import jaxeval
from benchmarks.argoverse.files import scenario_table
from benchmarks.argoverse.maps import map_archive, map_path
from jaxeval import AgentType, InputError, MapType
from tests.av2.samples import plain_tracks, write_split

LANES = {"VEHICLE": MapType.LANE_STREET, "BIKE": MapType.LANE_BIKE, "BUS": MapType.LANE_BUS}


def scenes(data):
    return {batch.recording[0]: batch for batch in map(data.scene, range(len(data)))}


def in_world(batch):
    """The one scene's map, with its points and edges in the file's coordinates."""
    road_map = batch.observed.map
    moved = {name: batch.to_world(getattr(road_map, name)) for name in ("points", "drivable_edges")}
    return jax.tree.map(lambda array: array[0], road_map._replace(**moved))


def xyz(points):
    return np.array([[point[axis] for axis in "xyz"] for point in points])


def evenly(points):
    lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
    found = []
    for left in np.linspace(0, lengths.sum(), 20):
        step = 0
        while step < len(lengths) and left >= lengths[step]:
            left, step = left - lengths[step], step + 1
        is_end = step == len(lengths)
        found.append(
            points[step] + (0 if is_end else (points[step + 1] - points[step]) * left / lengths[step])
        )
    return np.array(found)


@pytest.fixture
def made(tmp_path):
    """A split of one scenario, "one", and its table and its map."""
    random = np.random.default_rng(1)
    table = scenario_table(random, "one", tracks=14)
    archive = map_archive(
        random, np.array([table["position_x"][0].as_py(), table["position_y"][0].as_py()]), 9
    )
    return written(tmp_path / "val", table, archive), table, archive


def written(folder, table, archive):
    write_split(folder, {"one": table})
    map_path(folder / "one").write_text(json.dumps(archive))
    return folder


@pytest.mark.parametrize("options", [{"split": "val"}, {"split": "test"}, {"windows": "unitraj"}])
def test_real_maps_have_av2s_values(real_data, options):
    maps = json.loads((real_data / "av2/expected_maps.json").read_text())["maps"]
    for name, batch in scenes(jaxeval.prepare("av2", real_data / "av2", maps=True, **options)).items():
        found, expected = in_world(batch), maps[name]
        is_lane = found.valid[:, 0] & (found.type <= MapType.LANE_BUS)
        assert found.valid[is_lane].all() and is_lane.sum() == expected["lanes"]
        assert {k: (found.type == LANES[k]).sum() for k in expected["lane_types"]} == expected["lane_types"]
        assert found.is_intersection.sum() == expected["intersection_lanes"]
        assert (found.type == MapType.CROSSWALK).sum() == expected["crossings"]
        assert found.width.sum(dtype=float) == pytest.approx(expected["width20_sum"], abs=1e-4)
        sums = found.points[is_lane].sum(axis=(0, 1))
        np.testing.assert_allclose(sums, expected["centerline20_sum_xyz"][:2], rtol=0, atol=2e-3)
        (path,) = real_data.glob(f"av2/*/{name}/*.json")
        order = list(json.loads(path.read_text())["lane_segments"])
        for lane, sample in expected["sample_lanes"].items():
            points = np.array(sample["centerline20_points_0_9_10_19"])[:, :2]
            np.testing.assert_allclose(
                found.points[order.index(lane), [0, 9, 10, 19]], points, rtol=0, atol=2e-5
            )
            assert found.width[order.index(lane)] == pytest.approx(sample["width20"], abs=2e-6)

        outlines = np.where(found.valid, found.feature[:, None], 0)[found.type == MapType.EDGE_BOUNDARY]
        assert (
            np.unique(outlines[outlines > 0], return_counts=True)[1].tolist() == expected["drivable_vertices"]
        )
        assert found.drivable_valid.sum() == sum(expected["drivable_vertices"])
        (x0, y0), (x1, y1) = found.drivable_edges[found.drivable_valid].transpose(1, 2, 0)
        assert (x0 * y1 - x1 * y0).sum() / 2 == pytest.approx(expected["drivable_area_m2"], abs=0.01)


def test_odd_but_sound_maps_are_read_as_a_plain_loop_reads_them(made):
    split, _, archive = made
    lanes, areas = list(archive["lane_segments"].values()), list(archive["drivable_areas"].values())
    lanes[0]["left_lane_boundary"] = lanes[0]["left_lane_boundary"][:1]
    lanes[1]["right_lane_boundary"].insert(0, lanes[1]["right_lane_boundary"][0])
    lanes[2]["lane_type"] = "BUS"
    rings = [xyz(area["area_boundary"])[::-1, :2] for area in areas]
    areas[1]["area_boundary"].reverse()
    del archive["pedestrian_crossings"]
    map_path(split / "one").write_text(json.dumps(archive, indent=1))
    found = in_world(jaxeval.prepare("av2", split, maps=True).scene(0))
    for row, lane in enumerate(lanes):
        left, right = (evenly(xyz(lane[f"{side}_lane_boundary"])) for side in ("left", "right"))
        np.testing.assert_allclose(found.points[row], (left + right)[:, :2] / 2, rtol=0, atol=2e-5)
        assert found.width[row] == pytest.approx(np.linalg.norm(left - right, axis=1).mean())
        assert (found.type[row], found.is_intersection[row]) == (
            LANES[lane["lane_type"]],
            lane["is_intersection"],
        )
    edges = np.concatenate([np.stack([ring, np.roll(ring, -1, axis=0)], axis=1) for ring in rings])
    np.testing.assert_allclose(found.drivable_edges[found.drivable_valid], edges, rtol=0, atol=2e-5)
    assert found.signal_state.shape == (0, 50) and not found.speed_limit.any()


def test_a_crossing_is_its_outline(made):
    split, _, archive = made
    found, crossing = (
        in_world(jaxeval.prepare("av2", split, maps=True).scene(0)),
        archive["pedestrian_crossings"]["0"],
    )
    outline = xyz([*crossing["edge1"], crossing["edge2"][1], crossing["edge2"][0]])[:, :2]
    np.testing.assert_allclose(found.points[9][found.valid[9]], outline, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "scenario one has no map"),
        (lambda text: "", "scenario one is empty"),
        (lambda text: text[: len(text) // 2], "scenario one is cut off"),
        (lambda text: text.replace('"lane_type"', '"kind"'), "scenario one is cut off or damaged.*lane_type"),
        (lambda text: json.dumps(json.loads(text) | {"lane_segments": {}}), "one is empty.*no lane"),
        (lambda text: json.dumps(json.loads(text) | {"drivable_areas": {}}), "one is empty.*no drivable"),
        (lambda text: re.sub(r'"x": [-\d.]+', '"x": 1e300', text, count=1), "scenario one has NaN or an"),
    ],
)
def test_a_bad_map_is_refused_by_its_scenario(made, tmp_path, damage, message):
    split, path = made[0], map_path(made[0] / "one")
    if damage:
        path.write_text(damage(path.read_text()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=message):
        jaxeval.prepare("av2", split, maps=True, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert jaxeval.prepare("av2", split).scene(0).observed.map is None


def test_a_gap_in_a_scored_track_names_the_release(made, tmp_path):
    _, table, archive = made
    gap = (table["object_category"].to_numpy() == 3) & (table["timestep"].to_numpy() == 70)
    with pytest.raises(
        InputError, match=r"timestep 70\. Scenario one has a gap in a scored track.*April 2022"
    ):
        jaxeval.prepare("av2", written(tmp_path / "gap", table.filter(~gap), archive))


def test_real_agents_are_described_as_the_files_have_them(real_data):
    tracks, data = plain_tracks(real_data / "av2/val"), jaxeval.prepare("av2", real_data / "av2/val")
    for view, least_category in ((data, 3), (data.select(protocol="av2_multi_agent"), 2)):
        for name, batch in scenes(view).items():
            observed, ids = batch.observed, [each for each in batch.agent_id[0] if each]
            assert set(ids) == {key[1] for key, t in tracks.items() if key[0] == name and t.valid[:50].any()}
            own, rows = [tracks[name, each] for each in ids], np.s_[0, : len(ids)]
            types = [AgentType.__members__.get(track.type.upper(), AgentType.OTHER) for track in own]
            asked = [slot for slot, track in enumerate(own) if track.category >= least_category]
            assert observed.agent_type[rows].tolist() == types and not observed.size.any()
            assert np.flatnonzero(observed.is_ego).tolist() == [ids.index("AV")]
            assert np.flatnonzero(observed.to_predict).tolist() == asked
            assert observed.predict_slots[observed.predict_slots >= 0].tolist() == asked
            assert (observed.scene.recording[0], observed.scene.frame[0]) == (name, 49)
            assert observed.scene.origin[0].tolist() == own[0].position[49].tolist()


@pytest.mark.parametrize(
    ("options", "present"), [({}, 49), ({"windows": "unitraj", "agent_types": "vehicle,pedestrian"}, 20)]
)
def test_the_future_changes_nothing_observed(made, tmp_path, options, present):
    _, table, archive = made
    table = table.set_column(2, "object_type", pa.array(["vehicle"] * len(table)))
    columns = {name: table[name].to_numpy().copy() for name in table.column_names}
    future = columns["timestep"] > present
    for name in ("position_x", "position_y", "heading", "velocity_x", "velocity_y"):
        columns[name][future] += 3
    columns["object_type"][future] = "bus"
    kept = ~future | (columns["object_category"] >= 2)
    newcomers = []
    for number in range(30):  # enough to need a wider bucket
        row = table.slice(0, 1).to_pylist()[0]
        newcomers.append(row | {"track_id": f"0{number}", "timestep": present + 1, "object_category": 0})
    changed = pa.concat_tables(
        [pa.table(columns, schema=table.schema).filter(kept), pa.Table.from_pylist(newcomers, table.schema)]
    )
    changed = changed.take(np.arange(len(changed))[::-1])  # so that each track's first row lies in the future
    before, after = (
        jaxeval.prepare("av2", written(tmp_path / name, each, archive), maps=True, **options).scene(0)
        for name, each in (("before", table), ("after", changed))
    )
    assert not np.array_equal(before.target, after.target)
    jax.tree.map(np.testing.assert_array_equal, before.observed, after.observed)
