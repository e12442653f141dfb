"""A call outside `jit` is one program. One for each operation would be up to 15 times slower."""

import jax
import pytest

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
