"""Names and ids as numbers into one table, so that a long one takes room only where it stands."""

import numpy as np

from jaxeval.data.scenes import ragged_range
from jaxeval.data.store.arrays import StoredArray

CHARACTERS, SPANS = "text.characters", "text.spans"
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


class TextTable:
    """Numbers the distinct texts of one chunk after another. It keeps none, so memory stays flat."""

    def __init__(self) -> None:
        self._texts = self._characters = 0

    def add(self, texts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The texts' numbers, and the rows to append to the table's two arrays."""
        distinct, codes = _distinct(np.ascontiguousarray(texts, str))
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


def _distinct(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The texts less their repeats, and each one's index. Their order stays, so a scene's share a page.

    A text that finds another in its slot of the hash table keeps its repeats, which costs only their room.
    """
    points, bits = texts.view(np.uint32).reshape(len(texts), -1), (4 * len(texts)).bit_length()
    hashes = points @ np.cumprod(np.full(points.shape[1], _HASH_BASE))
    slots, rows = (hashes >> np.uint64(64 - bits)).view(np.int64), np.arange(len(texts), dtype=np.int32)
    first = np.empty(2**bits, np.int32)
    first[slots[::-1]] = rows[::-1]
    same_as = first.take(slots)
    differs = np.flatnonzero(points.take(same_as, axis=0) != points) // points.shape[1]
    same_as[differs] = differs
    is_first = same_as == rows
    return texts[is_first], (np.cumsum(is_first) - 1).take(same_as)


def texts_of(codes: np.ndarray, characters: StoredArray, spans: StoredArray) -> np.ndarray:
    """The inverse of `TextTable.add`, as wide as the longest of these texts."""
    distinct, index = np.unique(codes, return_inverse=True)
    starts, lengths = spans.read(distinct).T
    points = np.zeros((len(distinct), lengths.max(initial=1)), np.uint32)
    points[np.arange(points.shape[1]) < lengths[:, None]] = characters.read(ragged_range(starts, lengths))
    return points.view(f"U{points.shape[1]}")[:, 0][index]
