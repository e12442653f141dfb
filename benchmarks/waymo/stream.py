"""Streams a validation set's worth of scenarios through the metrics, and prints the means and the time."""

import json
import time

import jax
import numpy as np

from benchmarks.waymo.synthetic import op_arrays
from jaxeval.waymo import MotionState, motion_state

BATCH = 128


def main(scenarios: int) -> None:
    # Making tracks takes far longer than scoring them, so each batch is a fresh copy with new scores.
    template, random = op_arrays(0, BATCH), np.random.default_rng(0)
    state, seconds = MotionState.empty(), 0.0
    for done in range(0, scenarios, BATCH):
        batch = {name: array[: scenarios - done].copy() for name, array in template.items()}
        random.random(out=batch["prediction_score"], dtype=np.float32)
        start = time.perf_counter()
        state = state.merge(jax.block_until_ready(motion_state(**batch)))
        seconds += time.perf_counter() - start
    start = time.perf_counter()
    means = state.leaderboard()
    seconds += time.perf_counter() - start
    print(json.dumps([means, seconds]))
