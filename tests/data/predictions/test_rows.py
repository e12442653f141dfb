import numpy as np
import pytest

from jaxeval.data.predictions import rows


@pytest.mark.parametrize("seed", range(8))
def test_rows_are_found_in_any_order(seed, monkeypatch):
    random = np.random.default_rng(seed)
    positions = random.normal(4e6, 100, (90, 3, 5, 2))
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 7 * positions[0].nbytes)
    runs = np.split(np.arange(90), np.sort(random.integers(90, size=seed**2)))
    order = np.concatenate([runs[run] for run in random.permutation(len(runs))])[:80]
    order[[8, 10]] = order[[10, 8]]  # a block whose ends are in order, and whose middle is not
    origin, found = random.normal(4e6, 100, (80, 2)), np.empty((80, 3, 5, 2), np.float32)
    rows._recentre(positions, order, origin.view(complex)[:, 0], out=found)
    np.testing.assert_array_equal(found, (positions[order] - origin[:, None, None]).astype(np.float32))
