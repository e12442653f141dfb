import json

import numpy as np
import pytest

import jaxeval
from benchmarks.argoverse.files import scenario_table
from tests.av2.samples import plain_tracks, write_split


@pytest.fixture(scope="session")
def tables():
    """Five generated scenarios by id."""
    random = np.random.default_rng(0)
    return {f"s{n}": scenario_table(random, f"s{n}", tracks) for n, tracks in enumerate([12, 40, 9, 20, 14])}


@pytest.fixture(scope="session")
def split(tables, tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("av2") / "val", tables)


@pytest.fixture(scope="session")
def data(split):
    return jaxeval.prepare("av2", split)


@pytest.fixture(scope="session")
def tracks(split):
    return plain_tracks(split)


@pytest.fixture(scope="session")
def real_tracks(real_data):
    return plain_tracks(real_data / "av2" / "val")


@pytest.fixture(scope="session")
def expected(real_data):
    return json.loads((real_data / "av2" / "expected.json").read_text())
