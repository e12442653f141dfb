"""Names and ids as numbers into one table, so that a long one takes room only where it stands."""

import numpy as np

from jaxeval.data.scenes import ragged_range
from jaxeval.data.store.arrays import StoredArray

CHARACTERS, SPANS = "text.characters", "text.spans"


class TextTable:
    """Numbers the distinct texts of one chunk after another. It keeps none, so memory stays flat."""

    def __init__(self) -> None:
        self._texts = self._characters = 0

    def add(self, texts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The texts' numbers, and the rows to append to the table's two arrays."""
        distinct, codes = np.unique(np.asarray(texts, str), return_inverse=True)
        lengths = np.strings.str_len(distinct).astype(np.int64)
        points = distinct.view(np.uint32).reshape(len(distinct), -1)
        starts = self._characters + np.cumsum(lengths) - lengths
        rows = {
            CHARACTERS: points[np.arange(points.shape[1]) < lengths[:, None]],
            SPANS: np.stack([starts, lengths], axis=1),
        }
        codes = (codes + self._texts).astype(np.int32)
        self._texts, self._characters = self._texts + len(distinct), self._characters + int(lengths.sum())
        return codes, rows


def texts_of(codes: np.ndarray, characters: StoredArray, spans: StoredArray) -> np.ndarray:
    """The inverse of `TextTable.add`, as wide as the longest of these texts."""
    distinct, index = np.unique(codes, return_inverse=True)
    starts, lengths = spans.read(distinct).T
    points = np.zeros((len(distinct), lengths.max(initial=1)), np.uint32)
    points[np.arange(points.shape[1]) < lengths[:, None]] = characters.read(ragged_range(starts, lengths))
    return points.view(f"U{points.shape[1]}")[:, 0][index]
