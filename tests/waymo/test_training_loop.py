"""From prepared batches to the mergeable state, under jit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import Forecast, InputError
from jaxeval.baselines import constant_velocity
from jaxeval.waymo import MotionState, WaymoScorer
from tests.waymo.helpers import MASK, assert_tables, rough_arrays
from tests.waymo.test_evaluation import cells, write_files


def everyone(observed, steps=80, key=None):
    paths = constant_velocity(observed, steps)[:, :, None] + jnp.arange(3.0)[:, None, None]
    return Forecast(paths, jnp.broadcast_to(jnp.array([0.2, 0.5, 0.3]), paths.shape[:3]))


def asked_points(observed):
    whole, slots = everyone(observed), observed.predict_slots
    scenes = jnp.arange(len(slots))[:, None]
    return Forecast(whole.positions[scenes, slots][..., 4::5, :], whole.probs[scenes, slots], slots=slots)


@pytest.mark.parametrize(("members", "groups"), [(1, 3), (2, 1)])
def test_the_loop_gives_the_numbers_of_evaluate_with_one_trace(tmp_path, members, groups):
    arrays = rough_arrays(4, 10, groups=groups, members=members)
    arrays[MASK][:] = True
    data = jaxeval.prepare("waymo", write_files(tmp_path, arrays)[0])
    scorer = WaymoScorer(joint=members == 2)
    expected = cells(jaxeval.evaluate(everyone, data, scorer))
    for model, state in ((everyone, MotionState.empty()), (asked_points, MotionState.empty(capacity=64))):
        traces = []

        @jax.jit
        def step(observed, truth, model=model, traces=traces):
            traces.append(1)
            return scorer.state(model(observed), truth)

        for batch in data.batches(3, one_shape=True):
            state = state.merge(step(batch.observed, scorer.truth(batch)))
        assert len(traces) == 1
        assert_tables(state.compute(), expected)
    assert np.isfinite(expected["min_ade"]).any()


def test_other_data_and_scenes_without_their_obstacles_are_refused(tmp_path):
    data = jaxeval.prepare("waymo", write_files(tmp_path, rough_arrays(4, 10, groups=2, members=1))[0])
    with pytest.raises(InputError, match="reads the unscored agents"):
        WaymoScorer().truth(next(data.select(context=False).batches(2)))
    with pytest.raises(InputError, match="need a batch of waymo data"):
        WaymoScorer().truth(next(jaxeval.prepare("simulated", frames=40).batches(2)))
