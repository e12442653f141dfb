"""A call outside `jit` is one program. One for each operation would be many times slower."""

import jax
import numpy as np
import pytest

import jaxeval
from benchmarks.cases.model_helpers import calls

CALLS = calls(scenes=2)


@pytest.mark.parametrize("name", CALLS)
def test_a_helper_is_one_program(name):
    function, arguments = CALLS[name]
    assert [equation.primitive.name for equation in jax.make_jaxpr(function)(*arguments).eqns] == ["jit"]


def test_a_host_map_is_searched_with_jit_disabled_as_for_an_impure_predictor():
    function, arguments = CALLS["nearest_polylines"]
    with jax.disable_jit():
        found = function(*jax.device_get(arguments))
    assert found.index.tolist() == function(*arguments).index.tolist()


def test_float64_positions_keep_their_precision_beside_a_jax_mask():
    position = 4e6 + np.array([[0, 0], [0.01, 0]])
    velocity, _ = jaxeval.backward_differences(position, jax.numpy.ones(2, bool), 0.1)
    assert velocity[1].tolist() == pytest.approx([0.1, 0], abs=1e-6)
