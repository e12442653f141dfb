"""What XLA makes of every metric, loss and tally for an H100. Nothing is run."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from benchmarks.accelerator.h100 import can_compile, compile_for_h100
from benchmarks.accelerator.programs import programs
from jaxeval import registry
from jaxeval.protocols import sums
from tests.h100.arithmetic import Graph

pytestmark = pytest.mark.skipif(not can_compile(), reason="needs the packages in .ci/h100.txt")

PROGRAMS = {program.name: program for program in programs()}
TALLIES = [name for name in PROGRAMS if " tally" in name]
MOST_KERNELS = {
    "eth_ucy tally, K=20": 22,
    "eth_ucy tally, K=1": 14,
    "av2 tally, K=6": 15,
    "av2_multi_agent tally, K=6": 25,
}
# Over the size of the inputs, by a word in the program's name. The first that fits holds.
MOST_TEMPORARIES = {
    "KDE and collisions": 3,
    "kde": 2,
    "K=50": 2,
    "off_road": 3,
    "off-road": 3,
    "collision": 1.1,
    "av2_multi_agent tally, packed": 0.7,
    "": 0.5,
}
DISTRICT_BYTES = 100e6


@functools.cache
def compiled(name):
    return compile_for_h100(PROGRAMS[name].ours, PROGRAMS[name].arguments)


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def test_every_metric_loss_and_protocol_has_a_program():
    public = (getattr(jaxeval, name) for name in jaxeval.__all__)
    functions = [f for f in public if inspect.isfunction(f) and f.__module__.startswith("jaxeval.metrics.")]
    protocols = [record.name for record in registry.every(jaxeval.ProtocolRecord)]
    wanted = {*(f.__name__ for f in functions), *jaxeval.losses.__all__, *protocols} - {"recentre"}
    assert wanted <= {name.split()[0].rstrip(",") for name in PROGRAMS}


@pytest.mark.parametrize("name", PROGRAMS)
def test_never_stops_for_the_host_and_needs_bounded_memory(name):
    program = compiled(name)
    assert program.kernels > 0
    assert program.host_stops == 0
    share = next(share for word, share in MOST_TEMPORARIES.items() if word in name)
    assert program.temporary_bytes <= (DISTRICT_BYTES if "districts" in name else share * program.input_bytes)


@pytest.mark.parametrize("name", MOST_KERNELS)
def test_a_step_launches_few_kernels(name):
    assert compiled(name).launches <= MOST_KERNELS[name]


def test_collisions_in_one_large_scene_store_no_pair():
    """XLA takes so long a reduction in two stages. A byte for each pair would be 250 times the input."""
    program = compile_for_h100(jaxeval.collisions, [floats(1, 2000, 20, 12, 2)])
    assert program.temporary_bytes <= 2.5 * program.input_bytes


def test_a_loop_of_unknown_length_and_a_branch_are_seen_and_known_turns_are_counted():
    def halved(values, turns):
        return jax.lax.fori_loop(0, turns, lambda _, values: values / 2, values)

    def branch(values):
        return jax.lax.cond(values[0] > 0, jnp.sort, jnp.cumsum, values)

    assert compile_for_h100(lambda values: halved(values, values.argmax()), [floats(9)]).host_stops == 1
    assert compile_for_h100(branch, [floats(9)]).host_stops == 1
    known = compile_for_h100(lambda values: halved(values, 100), [floats(9)])
    assert known.host_stops == 0
    assert known.kernels < 10 and known.launches >= 100


@pytest.mark.parametrize("name", TALLIES)
def test_the_exact_sums_survive(name):
    graph = Graph(compiled(name).text)
    assert graph.roundings_to_a_grid() == graph.roundings() > 0
    assert graph.two_sums() == 3  # one for the batch, and two to merge it


def test_sums_that_were_simplified_would_be_seen(monkeypatch):
    def graph(count):  # each time another, or JAX would reuse what it has traced
        def add(total, values):
            return total.plus(sums.Sum.over(values, values[None] > 0, values > 1)[0])

        return Graph(compile_for_h100(add, [sums.Sum(floats(1, 3), floats(1, 3)), floats(3, count)]).text)

    whole = graph(99)
    assert (whole.roundings_to_a_grid(), whole.two_sums()) == (1, 3)
    # What is left of each if the compiler takes floats for real numbers.
    monkeypatch.setattr(sums, "_two_sum", lambda a, b: (a + b, (a - a) + (b - b)))
    monkeypatch.setattr(jnp, "rint", lambda values: values)
    simplified = graph(98)
    assert (simplified.roundings_to_a_grid(), simplified.two_sums()) == (0, 0)
