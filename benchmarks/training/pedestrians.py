"""Training on crowds, with one scene left out."""

import itertools
import math

import jax
import numpy as np

import jaxeval
from benchmarks.training.crops import Crops
from benchmarks.training.fit import Feed
from jaxeval.data.readers.eth_ucy import SPLITS, TEST_RECORDINGS

_VALIDATION_AGENTS = 4096


def splits(data: str | None, test_scene: str) -> list[jaxeval.Dataset]:
    """Train, val and test."""
    if test_scene == "lcas":
        return [jaxeval.prepare("lcas", data, split=split) for split in SPLITS]
    return [jaxeval.prepare("eth_ucy", data, split=split, test_scene=test_scene) for split in SPLITS]


def training_rows(test_scene: str) -> tuple[str, ...]:
    """The rows whose recordings the train and val splits draw on."""
    return ("lcas",) if test_scene == "lcas" else tuple(row for row in TEST_RECORDINGS if row != test_scene)


def feed(train: jaxeval.Dataset, val: jaxeval.Dataset, agents: int, random: np.random.Generator) -> Feed:
    """These batches are too small to gain from a second device."""
    batches = Crops(train).training(agents, random)
    held_out = Crops(val).sample(math.ceil(_VALIDATION_AGENTS / agents), agents, np.random.default_rng(0))
    return Feed(lambda start: itertools.islice(batches, start, None), held_out, True, jax.local_devices()[:1])


def protocol(modes: int) -> jaxeval.Protocol:
    """At all the modes, and at the most probable one."""
    plain = jaxeval.protocol("eth_ucy")
    return plain if modes == 1 else plain.replace(top_k=(modes, 1), max_modes=max(modes, 20))
