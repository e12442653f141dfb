"""Reads, checks and writes the challenge's parquet file, which has a row for each mode of each track.

The file has no column for the mode. World k is each track's k-th most probable row, and rows of equal
probability keep the file's order.
"""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.av2.scenarios import PRED_LEN, PRESENT
from jaxeval.data import unitraj
from jaxeval.data.catalogue import is_prepared, prepare
from jaxeval.data.predictions import leaderboard
from jaxeval.data.predictions.checks import check_values
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import SAME_PROBABILITY, Predictions
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.tables.parquet import arrow, codes, column_parts, numbers, read_columns
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import probability_tolerance

if TYPE_CHECKING:
    from pyarrow import DataType

MAX_MODES = 6
MAX_ROWS = 20_000_000  # six worlds for every scored track of the training split make about 6 million

_KIND = "an Argoverse 2 submission"
_IDS = ("scenario_id", "track_id")
_AXES = ("predicted_trajectory_x", "predicted_trajectory_y")
_SUM_TOLERANCE = 1e-5  # the av2 package's
_TIE_BREAK = 1e-12
_ROWS_PER_GROUP = 2**14


def read_predictions(path: StrPath, data: Dataset | None = None) -> Predictions:
    """Reads an Argoverse 2 submission, with each track's modes in order of falling probability.

    Args:
        path: The Parquet file. Its form is checked, but not whether it covers a split.
        data: If it is given, its scenes must have their present at timestep 49, as a submission's do.
    """
    if data is not None and (present := int(data.whole.scene(0).frame[0])) != PRESENT:
        raise InputError(
            f"{path} predicts from timestep {PRESENT}, and the {data.info.windows} windows from {present}: "
            f"cut them with start_frame={PRESENT - unitraj.OBS_LEN + 1}, or use the av2 protocol"
        )
    table = read_columns(path, _IDS, ["probability"], kind=_KIND, max_rows=MAX_ROWS)
    for field in table.schema:
        _check_type(field.name, field.type, path)
    (scenario_ids, scenario), (track_ids, track) = (codes(table[name]) for name in _IDS)

    def name_row(row: int) -> str:
        return f"{path}: agent {track_ids[track[row]]} of scene {scenario_ids[scenario[row]]}"

    # Each track's rows, in the file's order, as a line of `rows`; the last is repeated to fill it.
    key = scenario * len(track_ids) + track
    order = np.argsort(key, kind="stable")
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    counts = np.diff(starts, append=len(order))
    if counts.max() > MAX_MODES:
        raise InputError(
            f"{name_row(order[starts[counts.argmax()]])} has {counts.max()} rows: it is repeated, or has "
            f"more than the {MAX_MODES} modes that the challenge allows"
        )
    modes = np.arange(counts.max())
    mode_valid = modes < counts[:, None]
    rows = order[starts[:, None] + np.minimum(modes, counts[:, None] - 1)]
    listed = np.where(mode_valid, numbers(table["probability"].combine_chunks())[rows], 0).astype(np.float64)
    rank = _by_probability(listed, mode_valid)
    rows, probs = np.take_along_axis(rows, rank, axis=1), np.take_along_axis(listed, rank, axis=1)

    slot = np.empty(len(order), np.intp)
    slot[rows[mode_valid]] = np.flatnonzero(mode_valid)
    predictions = Predictions(
        source=str(path),
        recording=scenario_ids[scenario[rows[:, 0]]],
        frame=None,
        agent_id=track_ids[track[rows[:, 0]]],
        positions=_points(path, slot, rows.size, name_row).reshape(*rows.shape, PRED_LEN, 2),
        probs=probs,
        mode_valid=None if mode_valid.all() else mode_valid,
    )
    check_values(predictions)
    first_track = _first_of_scene(scenario[rows[:, 0]])
    _check_probabilities(predictions, probs, first_track, _SUM_TOLERANCE)
    predictions.refuse(
        _has_ties(listed, mode_valid) & (listed != listed[first_track]).any(axis=1),
        "lists its modes in another order than the scene's other agents, and some are equally probable, "
        "so the worlds cannot be paired",
    )
    return predictions


def check_upload(path: StrPath, data: Dataset, protocol: str) -> None:
    """What the server demands beyond forecasts that can be scored. UniTraj's windows have no server."""
    if data.info.windows != "unitraj":
        leaderboard.require_own_format(path, "a parquet file", "jaxeval.av2.write_submission")


def check_submission(
    path: StrPath, data: Dataset | StrPath, *, multi_agent: bool = False, as_given: bool = False
) -> Predictions:
    """Raises `InputError` unless the file is a complete, valid submission. It needs no ground truth.

    Args:
        path: The parquet file.
        data: The split that it is for: raw scenarios, a prepared folder or a `Dataset`.
        multi_agent: Expect every scored track, and not only the focal ones.
        as_given: Accept numbers that seem to be in another frame, unit or type.

    Returns:
        What the file holds.
    """
    if not isinstance(data, Dataset):
        data = prepare("av2", data, context=None if is_prepared(data) else False)
    predictions = dataclasses.replace(read_predictions(path, data), as_given=as_given)
    MatchedPredictions(predictions, data.select(multi_agent=multi_agent))
    return predictions


def write_submission(
    path: StrPath,
    predictions: Predictions | None = None,
    *,
    scenario_id: ArrayLike | None = None,
    track_id: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    probs: ArrayLike | None = None,
) -> None:
    """Writes a single- or multi-agent submission, from what `jaxeval.predict` returns or from arrays.

    Probabilities that sum to 1 within their own precision are made to do so in float64. av2's reader can
    mix up worlds of equal probability, so those are made to differ by about 1e-12, the earlier mode highest.

    Args:
        path: The parquet file to write.
        predictions: The forecasts, unless the four arrays are given.
        scenario_id: `[N]` the scenario of each of N tracks.
        track_id: `[N]` each track's id.
        positions: `[N, K, 60, 2]` in the city frame, with K at most 6.
        probs: `[N, K]`, the same for all tracks of a scenario. One mode needs none.
    """
    pa = arrow()
    arrays = {"scenario_id": scenario_id, "track_id": track_id, "positions": positions, "probs": probs}
    predictions = leaderboard.to_write(path, predictions, arrays, steps=PRED_LEN, max_modes=MAX_MODES)
    if predictions.frame is not None:
        predictions.refuse(predictions.frame != PRESENT, f"is not predicted from timestep {PRESENT}")
    counted = predictions.counted_modes
    probs = _distinct_probabilities(predictions)
    track, mode = np.nonzero(counted)
    fields = [(name, pa.string()) for name in _IDS] + [("probability", pa.float64())]
    schema = pa.schema(fields + [(name, pa.list_(pa.float64())) for name in _AXES])
    with replacing(path) as file, pa.parquet.ParquetWriter(file, schema, use_dictionary=_IDS) as writer:
        for start in range(0, len(track), _ROWS_PER_GROUP):
            rows = track[start : start + _ROWS_PER_GROUP], mode[start : start + _ROWS_PER_GROUP]
            points = predictions.positions[rows].reshape(-1, 2)
            offsets = np.arange(0, len(points) + 1, PRED_LEN, dtype=np.int32)
            axes = [pa.ListArray.from_arrays(offsets, values.copy()) for values in points.T]
            ids = [predictions.recording[rows[0]], predictions.agent_id[rows[0]]]
            writer.write_table(pa.table([*ids, probs[rows], *axes], schema=schema))


def _distinct_probabilities(predictions: Predictions) -> np.ndarray:
    assert predictions.probs is not None
    counted = predictions.counted_modes
    probs = np.where(counted, predictions.probs.astype(np.float64), 0)
    first_track = _first_of_scene(predictions.recording)
    # A model that computes a world's probability once for each agent may round it differently each time.
    probs = np.where(np.abs(probs - probs[first_track]) <= SAME_PROBABILITY, probs[first_track], probs)
    _check_probabilities(predictions, probs, first_track, probability_tolerance(probs))
    place = np.argsort(_by_probability(probs, counted), axis=1)
    tied = _has_ties(probs, counted)[:, None] & counted
    probs = probs + np.where(tied, (MAX_MODES - 1 - place) * _TIE_BREAK, 0)
    total = probs.sum(axis=1, keepdims=True)
    return np.where(np.abs(total - 1) > _TIE_BREAK / 2, probs / total, probs)


def _by_probability(probs: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return np.lexsort((-probs, ~counted), axis=1)


def _has_ties(probs: np.ndarray, counted: np.ndarray) -> np.ndarray:
    ordered = np.sort(np.where(counted, probs, np.nan), axis=1)
    return (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)


def _first_of_scene(scene: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(scene, return_index=True, return_inverse=True)
    return first[inverse]


def _check_probabilities(
    predictions: Predictions, probs: np.ndarray, first_track: np.ndarray, tolerance: float | np.ndarray
) -> None:
    counted = predictions.counted_modes
    predictions.refuse(
        ((probs < 0) | (probs > 1)).any(axis=1),
        "has probabilities outside 0 to 1: logits and log-probabilities need a softmax",
    )
    total = probs.sum(axis=1)
    off = ~np.isclose(1, total, rtol=tolerance)
    predictions.refuse(off, f"has probabilities that sum to {total[off.argmax()]:.6g}, not 1")
    predictions.refuse(
        ((probs != probs[first_track]) | (counted != counted[first_track])).any(axis=1),
        "has other probabilities than the scene's first agent: give every agent of a scene the same ones",
    )


def _check_type(name: str, kind: "DataType", path: StrPath) -> None:
    types, inner = arrow().types, getattr(kind, "value_type", None)

    def is_number(kind: "DataType") -> bool:
        return types.is_floating(kind) or types.is_integer(kind)

    if name in _IDS:
        expected = "text"
        fits = types.is_dictionary(kind) and (types.is_string(inner) or types.is_large_string(inner))
    elif name in _AXES:
        expected, fits = "lists of numbers", types.is_nested(kind) and inner is not None and is_number(inner)
    else:
        expected, fits = "numbers", is_number(kind)
    if not fits:
        raise InputError(f"{path}: {name} must hold {expected}, not {kind}")


def _points(path: StrPath, slot: np.ndarray, slots: int, name_row: Callable[[int], str]) -> np.ndarray:
    """`[slots, 60, 2]` with each of the file's rows in its slot, and zeros in the rest."""
    points = np.zeros((slots, PRED_LEN, 2))

    def fill(axis: int, name: str) -> None:
        for start, part in column_parts(path, name, kind=_KIND):
            _check_type(name, part.type, path)
            lengths = numbers(part.value_lengths())
            if len(wrong := np.flatnonzero(lengths != PRED_LEN)):
                raise InputError(
                    f"{name_row(start + wrong[0])} has {lengths[wrong[0]]} steps, expected {PRED_LEN}"
                )
            values = part.flatten()
            values = values.to_numpy(zero_copy_only=False) if values.null_count else numbers(values)
            points[slot[start : start + len(part)], :, axis] = values.reshape(-1, PRED_LEN)

    with ThreadPoolExecutor(len(_AXES)) as pool:
        list(pool.map(fill, range(len(_AXES)), _AXES))
    return points
