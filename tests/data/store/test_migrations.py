"""What a release stored opens in every later one. Each archive was written by a release: never remake it."""

import shutil
from pathlib import Path

import pytest

import jaxeval


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    return tmp_path


def test_prepared_data_of_format_1(format_1):
    """Two agents at x = 1000 + frame ** 2, so constant velocity is 2, 6 and 12 m behind."""
    report = jaxeval.evaluate("constant_velocity", jaxeval.load(format_1 / "prepared"), per_agent=True)
    assert report.rows["type/bike"].error_by_step == [2, 6, 12]
    assert report.per_agent["agent_id"].tolist() == ["a", "b", "a", "b"]
    assert report.per_agent["frame"].tolist() == [1, 1, 2, 2]


def test_a_tally_of_format_1(format_1):
    """One agent whose modes are [1, 1] and [0, 3] m off, with probabilities 0.25 and 0.75."""
    tally = jaxeval.protocol("av2").empty(modes=2, steps=2).restore(format_1 / "tally.npz")
    assert tally.compute() == {
        **{"minADE_6": 1, "minFDE_6": 1, "MR_6": 0, "brier-minFDE_6": 1.5625, "ADE_at_minFDE_6": 1},
        **{"minADE_1": 1.5, "minFDE_1": 3, "MR_1": 1, "brier-minFDE_1": 3},
    }
