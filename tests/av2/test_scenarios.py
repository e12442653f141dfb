import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxeval
from tests.av2.samples import agents_of, write_split


def assert_holds(data, tracks):
    agents = agents_of(data)
    assert set(agents) == {key for key, track in tracks.items() if track.valid[:50].any()}
    for key, (batch, at) in agents.items():
        track, observed = tracks[key], batch.observed
        position = batch.to_world(np.concatenate([observed.position, batch.target], axis=2))[at]
        assert [*observed.valid[at], *batch.target_valid[at]] == track.valid.tolist()
        np.testing.assert_allclose(position[track.valid], track.position[track.valid], 0, 2e-5)
        np.testing.assert_array_equal(position[~track.valid] - batch.origin[at[0]], 0)
        recorded = np.nan_to_num(track.state).astype(np.float32)
        np.testing.assert_array_equal(observed.velocity[at], recorded[:50, 2:4])
        np.testing.assert_array_equal([*observed.heading[at], *batch.target_heading[at]], recorded[:, 4])
        assert data.info.slices["agent_type"][batch.groups["agent_type"][at]] == track.type
        assert batch.scored[at] == (track.category == 3) == (at[1] == 0)
        if track.category == 3:
            np.testing.assert_array_equal(batch.origin[at[0]], track.position[49])
    assert data.select(multi_agent=True).agent_count == sum(track.category >= 2 for track in tracks.values())


def test_generated_scenarios_match_a_plain_reader(data, tracks):
    assert_holds(data, tracks)


def test_real_scenarios_match_a_plain_reader(real_data, real_tracks):
    data = jaxeval.prepare("av2", real_data / "av2")
    assert (len(data), data.select(multi_agent=True).agent_count) == (7, 31)
    assert_holds(data, real_tracks)


def test_the_real_test_split_has_no_future(real_data):
    data = jaxeval.prepare("av2", real_data / "av2", split="test")
    assert not data.info.has_future
    assert (data.agent_count, data.scene(0).target_valid.any()) == (1, False)


def test_without_context_only_scored_tracks_are_kept(split, data, tracks):
    lean = jaxeval.prepare("av2", split, context=False)
    assert lean.hash == data.hash
    assert_holds(lean, {key: track for key, track in tracks.items() if track.category >= 2})


def test_layout_row_order_and_types_change_nothing(tables, data, tracks, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxeval.av2.scenes._FILES_PER_CHUNK", 1)
    random = np.random.default_rng(1)
    for name, table in tables.items():
        types = {"track_id": pa.int64(), "scenario_id": pa.large_string(), "timestep": pa.float32()}
        table = table.cast(pa.schema([(f.name, types.get(f.name, f.type)) for f in table.schema]))
        table = table.take(random.permutation(len(table))).select(table.column_names[::-1])
        pq.write_table(table, tmp_path / f"scenario_{name}.parquet", row_group_size=200, use_dictionary=False)
    again = jaxeval.prepare("av2", tmp_path)
    assert again.hash == data.hash
    assert_holds(again, tracks)


def on_focal(step, **changes):
    return lambda rows: [
        row | changes if row["object_category"] == 3 and row["timestep"] == step else row for row in rows
    ]


@pytest.mark.parametrize("context", [True, False])
@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda rows: rows + rows, "more than one state"),
        (lambda rows: [row for row in rows if row["object_category"] != 3], "focal track"),
        (lambda rows: [row | {"object_category": 3} for row in rows], "second focal track"),
        (lambda rows: [row for row in rows if row["timestep"] != 109], "no state at timestep 109"),
        (lambda rows: [row for row in rows if row["timestep"] < 50], "no state at timestep 50"),
        (lambda rows: [{k: v for k, v in row.items() if k != "heading"} for row in rows], "named heading"),
        (lambda rows: [row | {"position_x": "far"} for row in rows], "position_x cannot be read"),
        (lambda rows: [row | {"scenario_id": "x" * 299} for row in rows], "299 characters"),
        (lambda rows: [row | {"scenario_id": "s0"} for row in rows], "scenario s0 is in both"),
        (on_focal(70, position_y=np.nan), "position_y that is not finite at timestep 70"),
        (on_focal(70, heading=np.inf), "heading that is not finite"),
        (on_focal(70, track_id=None), "track_id is empty"),
        (on_focal(70, timestep=110), "outside 0 to 109"),
        (on_focal(70, object_category=2), "changes its object_category"),
        (on_focal(70, object_category=4), "outside 0 to 3"),
        (on_focal(70, scenario_id="other"), "more than one scenario_id"),
    ],
)
def test_a_damaged_scenario_is_named(tables, tmp_path, damage, fault, context):
    damaged = pa.Table.from_pylist(damage(tables["s2"].to_pylist()))
    write_split(tmp_path / "val", {"s0": tables["s0"], "s2": damaged})
    with pytest.raises(jaxeval.InputError, match=fault) as raised:
        jaxeval.prepare("av2", tmp_path, out=tmp_path / "out", context=context)
    assert "scenario_s2.parquet" in str(raised.value)
    assert [path.name for path in tmp_path.iterdir()] == ["val"]


def test_a_file_with_no_scored_track(tables, tmp_path):
    rows = [row for row in tables["s2"].to_pylist() if row["object_category"] < 2]
    with pytest.raises(jaxeval.InputError, match="focal track"):
        jaxeval.prepare("av2", write_split(tmp_path, {"s2": pa.Table.from_pylist(rows)}), context=False)


def test_a_broken_download_is_named(split, tmp_path):
    copy = shutil.copytree(split, tmp_path / "val")
    file = copy / "s3" / "scenario_s3.parquet"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(jaxeval.InputError, match=r"cannot read .*scenario_s3"):
        jaxeval.prepare("av2", copy)
    file.rename(file.with_name("log_map_archive_s3.json"))
    with pytest.raises(jaxeval.InputError, match="s3 has a map but no scenario"):
        jaxeval.prepare("av2", copy)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"split": "train"}, "no folder train"),
        ({"windows": "sliding"}, "sliding"),
        ({"start_frame": 3}, "only"),
    ],
)
def test_bad_options(split, options, fault):
    with pytest.raises(jaxeval.InputError, match=fault):
        jaxeval.prepare("av2", split.parent, **options)


def test_a_split_is_known_from_inside_its_folder(split, monkeypatch):
    monkeypatch.chdir(split)
    assert jaxeval.prepare("av2", ".", split=split.name).info.options == {"split": split.name}


def test_the_script_writes_each_split(tables, data, tmp_path):
    write_split(tmp_path / "raw" / "val", tables)
    write_split(tmp_path / "raw" / "test", {"s0": tables["s0"].filter(tables["s0"]["observed"])})
    command = [sys.executable, "-m", "data_prep.av2", f"--data={tmp_path}/raw", f"--out={tmp_path}/out"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    assert jaxeval.load(tmp_path / "out" / "val").hash == data.hash
    assert not jaxeval.load(tmp_path / "out" / "test").info.has_future
