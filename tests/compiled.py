"""Compiled functions that tests share, since each new `jit` of a method would compile again."""

import functools

import jax

from jaxeval.evaluation import forecaster, loop


@functools.cache
def jitted_tally(protocol):
    return jax.jit(protocol.tally)


def programs_of_evaluate():
    """How many programs `evaluate` has compiled so far."""
    return {"models": forecaster._applied._cache_size(), "scorers": loop._score._cache_size()}
