import math

import numpy as np
import pytest

import jaxeval

pytest.importorskip("google_crc32c")

from benchmarks.waymo import synthetic


def test_the_leaderboards_mean_has_the_spread_of_leaving_out_scenarios(tmp_path):
    messages = list(synthetic.scenario_messages(synthetic.op_arrays(0, 60, agents=16)))
    data = jaxeval.prepare("waymo", synthetic.write_records(tmp_path / "val.tfrecord", messages))
    report = jaxeval.evaluate("constant_velocity", data, per_agent=True)
    found, agents = jaxeval.intervals(report), report.per_agent
    assert all(
        row[key].low < row[key].value < row[key].high
        for row in found.values()
        for key in ("min_ade", "min_fde")
    )

    def leaderboard(kept):
        cells = [
            (seconds, kept & (agents["group_type"] == code)) for seconds in (3, 5, 8) for code in (1, 2, 3)
        ]
        return np.mean([np.nanmean(agents[f"min_fde@{seconds}s"][cell]) for seconds, cell in cells])

    estimate = found["all"]["min_fde"]
    assert (estimate.units, estimate.value) == (60, pytest.approx(leaderboard(True), rel=1e-5))
    error = math.sqrt(59) * np.std([leaderboard(agents["scene"] != scene) for scene in range(60)])
    assert 1.9 < (estimate.high - estimate.low) / 2 / error < 2.6

    precision = found["all"]["soft_mean_average_precision"]
    assert precision.low < precision.value < precision.high
    some = jaxeval.prepare("waymo", synthetic.write_records(tmp_path / "some.tfrecord", messages[::2]))
    weighted = report.reweighable.under(np.resize([1, 0], (60, 1)))
    for name, row in jaxeval.evaluate("constant_velocity", some).rows.items():
        key = "mean_average_precision"
        assert weighted[name, key] == pytest.approx([row.metrics[key]], abs=1e-6, nan_ok=True)
