"""Chooses batch shapes, and keeps the devices fed while they work."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.evaluation.forecaster import Forecaster

_BATCH_POINTS = 2**21  # predicted points a device gets at once: 16 MB
_MODEL_SLOTS = 2**11  # and agents, where a model's activations may be far larger than its output
_POINTS_PER_COMPILE = 2**25  # scoring this much padding takes about as long as one more compile


def planned_batches(
    data: Dataset,
    forecaster: Forecaster,
    *,
    size: int | None = None,
    devices: int = 1,
    shard: tuple[int, int] = (0, 1),
) -> Iterator[Batch]:
    """Batches of `size` scenes, or of as many as suit the forecaster."""
    widths, points = data.widths, forecaster.modes * data.info.pred_len
    padding = sum((max(widths) - width) * scenes for width, scenes in widths.items()) * max(points, 128)
    one_shape = forecaster.cheap and padding <= _POINTS_PER_COMPILE * (len(widths) - 1)
    slots = None
    if size is None:
        size = 1 << (max(1, len(data) // shard[1]) - 1).bit_length()
        slots = devices * max(1, min(_BATCH_POINTS // points, 2**15 if forecaster.cheap else _MODEL_SLOTS))
    return data.batches(size, shard=shard, max_agent_slots=slots, one_shape=one_shape, multiple_of=devices)


def read_ahead(
    batches: Iterator[Batch], arrays_of: Callable[[Batch], Any], sharding: Any
) -> Iterator[tuple[Batch, Any]]:
    """Each batch with its arrays on the devices. The next is read on a thread meanwhile."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch, jax.device_put(arrays_of(batch), sharding)
