"""Chooses batch shapes, and keeps the devices fed while they work."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.evaluation.forecaster import Forecaster

_BATCH_POINTS = 2**21  # predicted points a device gets at once: 16 MB
MODEL_SLOTS = 2**11  # and agents, where a model's activations may be far larger than its output
_CHEAP_SLOTS = 2**15
_POINTS_PER_COMPILE = 2**25  # this much padding takes about as long as one more compile
_POINTS_PER_READ = 256  # reading an agent's slot costs about as much as predicting so many points
_T = TypeVar("_T")


def planned_batches(
    data: Dataset,
    forecaster: Forecaster,
    *,
    size: int | None = None,
    devices: int = 1,
    shard: tuple[int, int] = (0, 1),
) -> Iterator[Batch]:
    """Batches of as many scenes as suit the forecaster, and of at most `size`."""
    widths, points = data.widths, forecaster.modes * data.info.pred_len
    spare_slots = _POINTS_PER_COMPILE // max(points, _POINTS_PER_READ)
    merged = _merged_widths(widths, spare_slots) if forecaster.cheap else []
    slots = devices * most_slots(points, _CHEAP_SLOTS if forecaster.cheap else MODEL_SLOTS)
    scenes = 1 << (max(1, len(data) // shard[1]) - 1).bit_length()
    if size is not None and size < scenes:
        # Only a power of two can be halved all the way down to what fits.
        scenes = size if size * max(widths) <= slots else 1 << (int(size).bit_length() - 1)
    return data.batches(scenes, shard=shard, max_agent_slots=slots, multiple_of=devices, widths=merged)


def most_slots(points: int, limit: int) -> int:
    """How many agents a device gets at once, if each has so many predicted points."""
    return max(1, min(_BATCH_POINTS // points, limit))


def _merged_widths(scenes_by_width: dict[int, int], slots: int) -> list[int]:
    """The widths that are left once each has joined the next, where that adds at most so many slots."""
    scenes = dict(sorted(scenes_by_width.items()))
    while len(scenes) > 1:
        padding, narrow, wide = min(((b - a) * scenes[a], a, b) for a, b in itertools.pairwise(scenes))
        if padding > slots:
            break
        scenes[wide] += scenes.pop(narrow)
    return list(scenes)


def read_ahead(batches: Iterator[_T]) -> Iterator[_T]:
    """Each batch, while the next is read on a thread."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
