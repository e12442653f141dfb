"""RMSE at each horizon, as highway papers report it."""

import math

import numpy as np
import pytest

import jaxeval
from tests.reference import random_case

RMSE = jaxeval.protocol("eth_ucy", metrics="rmse", dt=0.5)


def test_the_root_comes_after_merging_and_within_each_slice():
    protocol = RMSE.by(kind="ab")
    pred = np.float32([[1, 0], [0, 7]]).reshape(2, 1, 1, 1, 2)
    first, second = (protocol.tally(pred[n], 0 * pred[n, 0], groups=[n]) for n in range(2))
    rows = first.merge(second).report().rows
    assert [row.metrics for row in rows.values()] == [{"RMSE@0.5s": value} for value in (5, 1, 7)]


@pytest.mark.parametrize("ranked", [True, False])
def test_it_reads_the_most_probable_mode_or_the_first_that_exists(ranked):
    case = random_case(scenes=6)
    case["mode_valid"][::2, :, 0] = False
    probs = case.pop("probs") * case["mode_valid"]
    probs /= probs.sum(axis=-1, keepdims=True)
    row = RMSE.tally(**case, probs=probs if ranked else None).report().rows["all"]
    assert list(row.metrics) == ["RMSE@1s", "RMSE@2s", "RMSE@3s", "RMSE@3.5s"]
    for key, step in zip(row.metrics, (1, 3, 5, 6), strict=True):
        squares = []
        for agent in zip(*np.nonzero(case["valid"][..., step]), strict=True):
            mode = (probs if ranked else case["mode_valid"])[agent].argmax()
            squares.append(math.dist(case["pred"][agent][mode, step], case["target"][agent][step]) ** 2)
        assert row.metrics[key] == pytest.approx(math.sqrt(np.mean(squares)), rel=1e-6)
        assert row.counts[key] == len(squares)


@pytest.mark.parametrize(
    ("rules", "steps", "times"),
    [
        ({"dt": 0.2}, 25, "1 2 3 4 5"),
        ({"dt": 0.4}, 12, "2 4 4.8"),
        ({"dt": 1 / 29.97}, 70, "1.001 2.002 2.336"),
        ({"dt": 0.1, "horizons": (25, 5)}, 30, "0.5 2.5 3"),
    ],
)
def test_its_horizons(rules, steps, times):
    keys = RMSE.replace(**rules).empty(modes=1, steps=steps).compute()
    assert list(keys) == [f"RMSE@{time}s" for time in times.split()]
