"""Prepared data: batches, shards, and what happens to the folder."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import jaxeval
from jaxeval.data.catalogue import prepare_source
from jaxeval.data.readers import simulated


@pytest.fixture(scope="module")
def data():
    return jaxeval.prepare("simulated", frames=151)


def scored_agents(batches):
    """Each scored agent's future in world coordinates, by identity. None may come twice."""
    found = [
        (
            (batch.frame[scene], batch.agent_id[scene, slot]),
            (batch.target[scene, slot] + batch.origin[scene]).tobytes(),
        )
        for batch in batches
        for scene, slot in np.argwhere(batch.valid.any(axis=-1))
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 7},
        {"size": 16, "seed": 3},
        {"size": 64, "max_agent_slots": 128, "multiple_of": 3},
        {"size": 50, "one_shape": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("context", [True, False])
def test_every_way_of_batching_gives_each_agent_once(data, options, context):
    batches = list(data.select(context=context).batches(**options))
    assert scored_agents(batches) == scored_agents(data.batches(1000))
    assert len(scored_agents(batches)) == data.agent_count
    assert len({batch.target.shape for batch in batches}) <= (1 if options.get("one_shape") else 4)
    for batch in batches:
        assert not batch.observed.valid[batch.index < 0].any()


def test_shuffling_follows_the_seed(data):
    def order(**options):
        return np.concatenate([batch.index for batch in data.batches(8, **options)]).tolist()

    assert order(seed=1) == order(shuffle=True, seed=1) != order(seed=2)
    assert order() != order(seed=0)


@pytest.mark.parametrize("seed", [None, 5])
def test_shards_are_disjoint_with_equal_steps(data, seed):
    shards = [list(data.batches(8, shard=(index, 3), seed=seed)) for index in range(3)]
    assert len({tuple(batch.target.shape for batch in shard) for shard in shards}) == 1
    assert len(scored_agents(batch for shard in shards for batch in shard)) == data.agent_count


def test_a_scene_is_found_by_its_index(data):
    batch = next(data.batches(4, seed=1))
    np.testing.assert_array_equal(data.scene(batch.index[2]).target[0], batch.target[2])
    assert sorted(scene["index"] for scene in data) == list(range(len(data)))


def test_the_folder_is_plain_arrays_and_reloads(data, tmp_path):
    stored = jaxeval.prepare("simulated", frames=151, out=tmp_path / "a" / "b")
    for path in stored.path.rglob("*.npy"):
        assert len(np.load(path, allow_pickle=False, mmap_mode="r"))
    loaded = jaxeval.load(stored.path)
    assert (loaded.hash, loaded.info) == (data.hash, data.info)
    assert scored_agents(loaded.batches(32)) == scored_agents(data.batches(32))
    assert jaxeval.prepare("simulated", frames=151, seed=1).hash != data.hash
    with pytest.raises(jaxeval.InputError, match="prepared with pred_len=12, not 5"):
        jaxeval.prepare("simulated", stored.path, pred_len=5)


def test_a_temporary_folder_lasts_as_long_as_its_views():
    view = jaxeval.prepare("simulated", frames=60).select(context=False)
    in_a_worker = pickle.loads(pickle.dumps(view))
    assert next(in_a_worker.batches(4)).valid.any()
    del view
    assert not in_a_worker.path.exists()


@pytest.mark.parametrize("stranger", ["notes.txt", "manifest.json", "agents_8/mine.npy"])
@pytest.mark.parametrize("in_a_store", [False, True])
def test_out_never_destroys_other_files(tmp_path, stranger, in_a_store):
    if in_a_store:
        jaxeval.prepare("simulated", frames=60, out=tmp_path)
    (tmp_path / stranger).parent.mkdir(exist_ok=True)
    (tmp_path / stranger).write_text("{}")
    with pytest.raises(jaxeval.InputError, match="another folder"):
        jaxeval.prepare("simulated", frames=60, out=tmp_path)
    assert (tmp_path / stranger).read_text() == "{}"


def test_an_interruption_leaves_the_old_store_and_nothing_else(tmp_path):
    source = simulated.read(None, frames=80)

    def interrupted():
        yield from source.chunks
        assert not list(tmp_path.glob(".*/manifest.json"))  # so a kill leaves nothing that opens
        raise KeyboardInterrupt

    old = jaxeval.prepare("simulated", frames=60, out=tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        prepare_source(dataclasses.replace(source, chunks=interrupted()), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert jaxeval.load(old.path).hash == old.hash

    assert jaxeval.prepare("simulated", frames=80, out=old.path).hash != old.hash
    with pytest.raises(jaxeval.InputError, match="prepared again"):
        next(old.batches(1))


def test_damage_and_newer_formats_are_named(tmp_path):
    jaxeval.prepare("simulated", frames=60, out=tmp_path)
    array = next(tmp_path.glob("*/target.npy"))
    array.write_bytes(array.read_bytes()[:-8])
    with pytest.raises(jaxeval.InputError, match="damaged"):
        jaxeval.load(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 3}))
    with pytest.raises(jaxeval.InputError, match=r"format_version 3.*upgrade jaxeval"):
        jaxeval.load(tmp_path)
