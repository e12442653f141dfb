"""Prepared data: batches, shards, and what happens to the folder."""

import dataclasses
import errno
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxeval
from jaxeval.data.catalogue import prepare_source
from jaxeval.data.readers import simulated
from jaxeval.data.store import texts
from jaxeval.data.windows import windowed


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


def test_each_epoch_has_a_new_order_on_which_hosts_agree(data):
    hosts, epochs = [jaxeval.load(data.path) for _ in range(2)], []
    for _ in range(3):
        shards = [
            list(host.select(context=False).batches(8, shuffle=True, shard=(index, 2)))
            for index, host in enumerate(hosts)
        ]
        assert len(scored_agents(batch for shard in shards for batch in shard)) == data.agent_count
        epochs.append(tuple(np.concatenate([batch.index for batch in shards[0]])))
    assert len(set(epochs)) == 3


def test_a_slice_is_a_list_of_scenes(data):
    assert [scene["index"] for scene in data[1:4]] == [data[index]["index"] for index in (1, 2, 3)]


def test_a_view_of_some_rows():
    crowds = {name: [simulated.simulate(seed=seed, frames=50)] for seed, name in enumerate("abc")}
    data = prepare_source(windowed(crowds, dataset="crowds", version="v", dt=0.4))
    view, alone = data.select(rows=["b"]), jaxeval.prepare("simulated", seed=1, frames=50)
    assert (len(view), view.agent_count, view.widths) == (len(alone), alone.agent_count, alone.widths)
    assert scored_agents(view.batches(7, seed=0)) == scored_agents(alone.batches(50))
    with pytest.raises(jaxeval.InputError, match="no row 'd'"):
        data.select(rows=["d"])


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


def test_a_file_managers_clutter_does_not_stop_preparing_again(tmp_path):
    jaxeval.prepare("simulated", frames=60, out=tmp_path / "out")
    for folder in (tmp_path / "out", next(tmp_path.glob("out/agents_*"))):
        (folder / ".DS_Store").write_bytes(b"\0")
    assert jaxeval.prepare("simulated", frames=70, out=tmp_path / "out").info.options["frames"] == 70


def test_a_forked_child_leaves_its_parents_data(run_python):
    script = """
import os, sys, jaxeval
data = jaxeval.prepare("simulated", frames=60)
if not os.fork():
    sys.exit()
os.wait()
print(next(data.batches(1)).valid.any())
"""
    assert run_python("-W", "ignore", "-c", script).stdout == "True\n"


def test_a_worker_on_another_host_sees_other_inodes_and_times(tmp_path):
    data = jaxeval.prepare("simulated", frames=60, out=tmp_path / "out")
    expected, sent = scored_agents(data.batches(64)), pickle.dumps(data)
    data.path.rename(tmp_path / "elsewhere")
    shutil.copytree(tmp_path / "elsewhere", data.path, copy_function=shutil.copyfile)
    assert scored_agents(pickle.loads(sent).batches(64)) == expected


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    def open_unless_appending(path, mode="r", *arguments, plain=Path.open, **options):
        if mode == "ab" and path.name == "target.npy":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return plain(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_appending)
    with pytest.raises(OSError, match=r"cannot write .*target\.npy: No space left on device"):
        jaxeval.prepare("simulated", frames=60, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_long_id_takes_room_only_where_it_stands(tmp_path):
    def stored_bytes(first_id):
        frame, agent = np.divmod(np.arange(40 * 200), 40)
        ids = np.array([first_id, *(f"p{number}" for number in range(1, 40))])
        table = {"frame": frame, "id": ids[agent], "x": 0.5 * frame, "y": 1.0 * agent}
        data = jaxeval.prepare("tracks", table, dt=0.4)
        assert set(data.scene(3).agent_id[0]) == {"", *ids}
        return sum(path.stat().st_size for path in data.path.rglob("*.npy"))

    assert stored_bytes("é" * 256) < 1.01 * stored_bytes("p0")


def test_texts_that_share_a_hash_stay_apart(monkeypatch):
    names = np.array(["ab", "ba", "ab", "", "Zo\u00eb", "ba"])
    for base, kept in ((texts._HASH_BASE, 4), (np.uint64(1), 5)):
        monkeypatch.setattr(texts, "_HASH_BASE", base)
        distinct, codes = texts._distinct(names)
        assert (len(distinct), distinct[codes].tolist()) == (kept, names.tolist())
