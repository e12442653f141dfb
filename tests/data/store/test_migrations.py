"""What a release stored opens in every later one. Each archive was written by a release: never remake it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxeval


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    return tmp_path


@pytest.fixture
def kinds(tmp_path):
    """Four folders of format 1, with the results that the release gave for constant velocity."""
    shutil.unpack_archive(Path(__file__).with_name("format_1_kinds.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["crowd", "social_gan", "av2", "waymo"])
def test_each_kind_of_data_keeps_its_hash_and_its_results(kinds, name):
    released, data = json.loads((kinds / "released.json").read_text())[name], jaxeval.load(kinds / name)
    assert data.hash == released["hash"]
    rows = jaxeval.evaluate("constant_velocity", data).rows
    for row, metrics in released["results"].items():
        found = [rows[row].metrics[key] for key in metrics]
        np.testing.assert_allclose(found, np.array(list(metrics.values()), float), rtol=1e-5, err_msg=row)


@pytest.mark.parametrize("name", ["crowd", "av2", "waymo"])
def test_every_stored_array_comes_back_whole(kinds, name):
    data = jaxeval.load(kinds / name).select(multi_agent=True)
    for bucket in (kinds / name).glob("agents_*"):
        stored = {path.stem: np.load(path) for path in bucket.iterdir()}
        stored["scored"] = stored.pop("role") >= 2
        for place, index in enumerate(stored["index"]):
            batch = data.scene(index)
            found = vars(batch) | batch.observed._asdict() | batch.groups | batch.extras
            for array, values in stored.items():
                np.testing.assert_array_equal(found[array][0], values[place], err_msg=array)


def test_social_gans_windows_lose_the_agents_that_its_loader_never_gave(kinds):
    for batch in jaxeval.load(kinds / "social_gan").batches(64):
        np.testing.assert_array_equal(batch.observed.valid.any(axis=-1), batch.scored)


def test_prepare_converts_once_and_for_all_even_in_place(kinds):
    before = jaxeval.load(kinds / "av2")
    assert json.loads((kinds / "av2/manifest.json").read_text())["format_version"] == 1
    after = jaxeval.prepare(None, kinds / "av2", out=kinds / "av2")
    assert json.loads((kinds / "av2/manifest.json").read_text())["format_version"] == 2
    assert after.signature_fields(reads_context=True) == before.signature_fields(reads_context=True)


def test_damage_to_format_1_is_refused(kinds):
    target = np.load(next(kinds.glob("crowd/*/target.npy")), mmap_mode="r+")
    target += 1
    target.flush()
    with pytest.raises(jaxeval.InputError, match=r"crowd is damaged .*target"):
        jaxeval.load(kinds / "crowd")
    manifest = kinds / "av2/manifest.json"
    manifest.write_text(manifest.read_text().replace('"buckets"', '"pails"'))
    with pytest.raises(jaxeval.InputError, match=r"manifest\.json is damaged \(the key 'buckets' is missing"):
        jaxeval.load(kinds / "av2")


@pytest.mark.parametrize("version", [1, 2])
def test_prepared_data_of_each_format(tmp_path, version):
    """Two agents at x = 1000 + frame ** 2, so constant velocity is 2, 6 and 12 m behind."""
    shutil.unpack_archive(Path(__file__).with_name(f"format_{version}.zip"), tmp_path)
    report = jaxeval.evaluate("constant_velocity", jaxeval.load(tmp_path / "prepared"), per_agent=True)
    assert report.rows["type/bike"].error_by_step == [2, 6, 12]
    assert report.per_agent["agent_id"].tolist() == ["a", "b", "a", "b"]
    assert report.per_agent["frame"].tolist() == [1, 1, 2, 2]


def test_maps_of_format_2(tmp_path):
    """One scenario of simulated traffic."""
    shutil.unpack_archive(Path(__file__).with_name("format_2.zip"), tmp_path)
    released, data = json.loads((tmp_path / "released.json").read_text()), jaxeval.load(tmp_path / "traffic")
    assert data.signature_fields(reads_context=True) == released["fields"]
    assert data.scene(0).observed.map.valid.sum() == released["map_points"]
    report = jaxeval.evaluate("constant_velocity", data, metrics=["off_road"])
    assert report.rows["all"].metrics == pytest.approx(released["results"], rel=1e-5)


def test_a_tally_of_format_1(format_1):
    """One agent whose modes are [1, 1] and [0, 3] m off, with probabilities 0.25 and 0.75."""
    tally = jaxeval.protocol("av2").empty(modes=2, steps=2).restore(format_1 / "tally.npz")
    assert tally.compute() == {
        **{"minADE_6": 1, "minFDE_6": 1, "MR_6": 0, "brier-minFDE_6": 1.5625, "ADE_at_minFDE_6": 1},
        **{"minADE_1": 1.5, "minFDE_1": 3, "MR_1": 1, "brier-minFDE_1": 3},
    }
