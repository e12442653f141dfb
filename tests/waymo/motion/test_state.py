import functools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from jaxeval.errors import InputError
from jaxeval.waymo import MotionState, motion_metrics, motion_state
from tests.waymo.helpers import (
    INDICES,
    PRED,
    SCORE,
    TRACKS,
    assert_tables,
    rough_arrays,
    rows,
    straight_road,
)

ARRAYS = rough_arrays(5, 16)
BATCHES = [rows(ARRAYS, slice(start, start + 4)) for start in range(0, 16, 4)]
STACKED = jax.tree.map(lambda *batches: np.stack(batches), *BATCHES)
step = jax.jit(motion_state)


def assert_whole(state):
    assert_tables(state.compute(), motion_metrics(**ARRAYS), atol=1e-6)


def test_any_order_of_merges_gives_the_whole():
    a, b, c, d = (step(**batch) for batch in BATCHES)
    assert_whole(functools.reduce(MotionState.merge, [a, b, c, d], MotionState.empty()))
    assert_whole(d.merge(b).merge(c.merge(a)))
    room = MotionState.empty(capacity=48)
    assert_whole(d.merge(room.merge(b)).merge(room.merge(a).merge(c)))


def test_a_fixed_capacity_compiles_once_and_scans():
    traces = []

    @jax.jit
    def update(state, batch):
        traces.append(1)
        return state.merge(motion_state(**batch))

    empty = MotionState.empty(capacity=48)
    assert_whole(functools.reduce(update, BATCHES, empty))
    assert len(traces) == 1
    assert_whole(jax.lax.scan(lambda state, batch: (update(state, batch), None), empty, STACKED)[0])


def test_too_small_a_capacity_is_an_error_even_after_a_merge():
    full = MotionState.empty(capacity=2).merge(step(**BATCHES[0]))
    for state in (full, MotionState.empty(capacity=48).merge(full)):
        with pytest.raises(InputError, match="capacity"):
            state.compute()


def test_vmap():
    assert_whole(jax.jit(jax.vmap(motion_state))(**STACKED))


def test_shard_map():
    devices = jax.devices()
    mesh = Mesh(np.array(devices[: 4 if len(devices) >= 4 else 1]), ("data",))
    spec = PartitionSpec("data")
    sharded = jax.shard_map(lambda b: motion_state(**b), mesh=mesh, in_specs=spec, out_specs=spec)
    assert_whole(jax.jit(sharded)(ARRAYS))


def test_chunks_and_their_padding_lose_and_add_nothing():
    arrays = straight_road(70)
    arrays[PRED][69, ..., 1] = 70
    state = motion_state(**arrays)
    assert state.counts()["min_ade"][0].tolist() == [70] * 3
    assert state.compute()["min_ade"][0].tolist() == [1] * 3


def test_map_is_not_a_mean_over_batches():
    miss, hit = straight_road(modes=1), straight_road(modes=2)
    miss[PRED] += 50
    hit[PRED][:, :, 1] += 50
    miss[SCORE][:], hit[SCORE][:] = 0.9, (0.6, 0.1)
    state = motion_state(**miss).merge(motion_state(**hit))
    assert state.compute()["mean_average_precision"][0].tolist() == [0.25] * 3
    assert state.leaderboard()["mean_average_precision"] == 0.25


def test_different_configurations_do_not_merge():
    with pytest.raises(InputError, match="Cannot merge"):
        MotionState.empty().merge(MotionState.empty({"max_predictions": 1}))


def test_a_bad_index_under_jit_is_reported_by_compute():
    state = step(**BATCHES[0] | {INDICES: BATCHES[0][INDICES] + 11})
    for merged in (state, MotionState.empty(capacity=48).merge(state)):
        with pytest.raises(InputError, match="points to no agent"):
            merged.compute()


def test_positions_too_coarse_under_jit_are_refused():
    def moved(origin):
        arrays = straight_road()
        tracks = arrays[TRACKS] + [*origin, 0, 0, 0, 0, 0]
        return arrays | {PRED: arrays[PRED] + np.add(origin, [0, 0.05]), TRACKS: tracks}

    utm, city = moved([500_000.0, 5_400_000.0]), moved([-9000.0, 4000.0])
    assert motion_metrics(**utm)["min_ade"][0] == pytest.approx(0.05, abs=1e-5)
    assert step(**city).compute()["min_ade"][0] == pytest.approx(0.05, abs=1e-3)
    with pytest.raises(InputError, match="recentre"):
        step(**utm).compute()


@pytest.mark.may_skip  # torch is on one line of CI
def test_tensors_with_a_gradient_or_in_bfloat16():
    torch, arrays = pytest.importorskip("torch"), straight_road()
    pred, score = torch.tensor(arrays[PRED], requires_grad=True), torch.tensor(arrays[SCORE]).bfloat16()
    assert_tables(motion_metrics(**arrays | {PRED: pred, SCORE: score}), motion_metrics(**arrays))
