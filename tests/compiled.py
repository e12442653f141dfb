"""Compiled functions that tests share, since each new `jit` of a method would compile again."""

import functools

import jax


@functools.cache
def jitted_tally(protocol):
    return jax.jit(protocol.tally)
