"""A tally that a release saved opens in every later one. Never remake an archive.

Each holds three tallies, and beside each the rows that its writer reported.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxeval

PROTOCOLS = {
    "eth_ucy": jaxeval.protocol("eth_ucy", horizons=(3,), final_step="required")
    .with_metrics("kde_nll", "laplace_nll")
    .by(kind=["car", "bike"]),
    "trajnetpp": jaxeval.protocol("trajnetpp"),
    "nuscenes": jaxeval.protocol("nuscenes", by_step=True),
}


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_tally_opens_whole(version, name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"tallies_format_{version}.zip"), tmp_path)
    empty = PROTOCOLS[name].empty(modes=5, steps=7)
    rows = empty.merge(empty.restore(tmp_path / f"{name}.npz")).report().rows
    expected = json.loads((tmp_path / f"{name}.json").read_text())
    assert list(rows) == list(expected)
    for row, fields in expected.items():
        assert fields.pop("counters").items() <= rows[row].counters.items()
        np.testing.assert_equal({field: getattr(rows[row], field) for field in fields}, fields)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_the_leaves_of_a_pytree_checkpoint_open_too(name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("tallies_format_1.zip"), tmp_path)
    empty, stored = PROTOCOLS[name].empty(modes=5, steps=7), np.load(tmp_path / f"{name}.npz")
    leaves = [stored[leaf] for leaf in ("sum_high", "sum_low", "count_high", "count_low")]
    resumed = empty.merge(jax.tree.unflatten(jax.tree.structure(empty), leaves))
    np.testing.assert_equal(resumed.scalars(), empty.restore(tmp_path / f"{name}.npz").scalars())


def test_other_files_are_refused(tmp_path):
    empty, path = PROTOCOLS["nuscenes"].empty(modes=5, steps=7), tmp_path / "other.npz"
    for arrays, message in (({"x": 1}, "not a saved tally"), ({"format_version": 3}, "format version 3")):
        np.savez(path, **arrays)
        with pytest.raises(jaxeval.InputError, match=message):
            empty.restore(path)
