"""Maps in batches and in items, and what a shuffled batch takes from the disk."""

import pickle
import sys

import jax
import numpy as np
import pytest

import jaxeval
from benchmarks.argoverse.files import generate
from benchmarks.argoverse.maps import add_maps
from benchmarks.cases.maps import cold_batches

REAL = [("av2", "av2/val"), ("waymo", "waymo/real/scenarios")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    split, _ = generate(tmp_path_factory.mktemp("av2"), 70)
    add_maps(split)
    return jaxeval.prepare("av2", split, maps=True)


def assert_same_but_for_padding(one, other):
    common = tuple(slice(min(sizes)) for sizes in zip(one.shape, other.shape, strict=True))
    np.testing.assert_array_equal(one[common], other[common])
    assert np.count_nonzero(one) == np.count_nonzero(other)


@pytest.mark.parametrize("options", [{}, {"seed": 1}, {"seed": 2, "one_shape": True, "shard": (1, 2)}])
def test_each_scene_keeps_its_map_in_any_batch(data, options):
    for batch in jaxeval.load(data.path).batches(9, **options):
        for row, index in enumerate(batch.index):
            if index < 0:
                assert not any(array[row].any() for array in batch.observed.map)
                continue
            alone = data.scene(index)
            for array, own in zip(
                (*batch.observed.map, batch.target), (*alone.observed.map, alone.target), strict=True
            ):
                assert_same_but_for_padding(array[row], own[0])
    assert jaxeval.prepare(None, data.path, maps=False).scene(0).observed.map is None
    assert next(data.select(maps=False).batches(9)).observed.map is None


@pytest.mark.filterwarnings("ignore:jax.sharding.SingleDeviceSharding:DeprecationWarning")  # grain imports it
@pytest.mark.parametrize("maps", [False, True])
@pytest.mark.parametrize(("dataset", "path"), REAL)
@pytest.mark.parametrize("loader", ["grain", pytest.param("torch", marks=pytest.mark.may_skip)])
def test_items_stack_in_a_data_loader(real_data, dataset, path, maps, loader):
    package, data = pytest.importorskip(loader), jaxeval.prepare(dataset, real_data / path, maps=maps)
    expected = next(data.batches(2, one_shape=True)).observed
    if loader == "grain":
        item = pickle.loads(pickle.dumps(package.MapDataset.source(data).batch(2)[0]))  # as from a worker
    else:
        item = package.utils.data.default_collate(data[:2])
    observed = jax.tree.map(np.asarray, item["observed"])
    assert isinstance(observed, jaxeval.Observed) and (observed.map is not None) == maps
    assert observed.scene.recording.tolist() == expected.scene.recording.tolist()
    jax.tree.map(np.testing.assert_array_equal, observed._replace(), expected)


def test_damage_in_a_large_file_is_found_by_a_shuffled_batch(tmp_path):
    split, _ = generate(tmp_path, 30)
    data = jaxeval.prepare("av2", split)
    path = max(data.path.rglob("position.npy"), key=lambda each: each.stat().st_size)
    content = bytearray(path.read_bytes())
    content[70 * 4096 + 5] ^= 1
    path.write_bytes(content)
    with pytest.raises(
        jaxeval.InputError, match=r"position\.npy is damaged \(a checksum fails at byte 286,720"
    ):
        list(data.batches(4, seed=0))


@pytest.mark.may_skip
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_cold_shuffled_batches_read_little_more_than_they_use(tmp_path):
    case = cold_batches(jaxeval.prepare("av2", generate(tmp_path, 1024)[0]), "small", count=8)
    assert case.ours().seconds < 1.5 * case.peers["bytes used"]().seconds
