"""The generator of simulated Argoverse 2 files."""

import numpy as np
import pytest

pytest.importorskip("pyarrow")

import jaxeval
from benchmarks.traffic.files import write_split
from benchmarks.traffic.roads import generate_town
from benchmarks.traffic.vehicles import LENGTH_M, simulate


def winding(points, rings):
    """How many times the rings go clockwise round each point."""
    offsets = [ring - points[..., None] for ring in rings]
    turns = sum(np.angle(offset / np.roll(offset, -1, axis=-1)).sum(axis=-1) for offset in offsets)
    return np.round(turns / (2 * np.pi))


@pytest.mark.parametrize("seed", range(4))
def test_vehicles_follow_the_lanes_and_keep_their_distance(seed):
    random = np.random.default_rng(seed)
    town = generate_town(random)
    for lane in town.lanes:
        assert lane.successors
        assert all(abs(town.lanes[other].points[0] - lane.points[-1]) < 1e-6 for other in lane.successors)
    position, heading, speed = simulate(town, 14, 400, random)
    assert (winding(position[:, ::10], town.areas) == 1).all()

    moves = np.diff(position) / 0.1
    np.testing.assert_allclose(moves, (speed * np.exp(1j * heading))[:, 1:], atol=0.8)
    assert np.abs(np.diff(speed)).max() < 0.4 and speed.sum(axis=1).min() * 0.1 > 100
    # Each vehicle's place as every other sees it: none is within a car's length and width.
    seen = ((position - position[:, None]) * np.exp(-1j * heading[:, None]))[~np.eye(14, dtype=bool)]
    assert not ((np.abs(seen.real) < LENGTH_M) & (np.abs(seen.imag) < 2)).any()


def test_vehicles_take_every_branch():
    random = np.random.default_rng(0)
    town = generate_town(random)
    visited = simulate(town, 16, 4000, random).position[:, ::2].ravel()
    middles = np.array([lane.points[len(lane.points) // 2] for lane in town.lanes])
    assert np.abs(middles[:, None] - visited).min(axis=1).max() < 1


def test_the_files_are_seeded_and_no_map_is_in_two_splits(tmp_path):
    def contents(name, split, seed, pattern):
        if not (tmp_path / name).exists():
            write_split(tmp_path / name, split, maps=2, scenarios=3, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).glob(f"*/{pattern}"))]

    assert contents("train", "train", 0, "*") == contents("again", "train", 0, "*")
    folders = [("train", "train", 0), ("val", "val", 0), ("test", "test", 0), ("other", "train", 1)]
    assert len({town for folder in folders for town in contents(*folder, "*.json")}) == 8

    val, test = (jaxeval.prepare("av2", tmp_path / split, maps=True) for split in ("val", "test"))
    assert (len(val), val.info.has_future, test.info.has_future) == (6, True, False)
    assert (next(val.batches(6, one_shape=True)).observed.is_ego.sum(axis=1) == 1).all()
