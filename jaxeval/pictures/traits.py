"""Sorts a report's agents by speed, crowd size and turning, and by the data's own labels."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.results.report import Report, per_agent_of

_MOST_POINTS = 2**25  # beyond this many padded positions, an even sample of the scenes is read
_BATCH_SCENES = 64
_TURNS_DEG = (10, 30, 60)
_STILL_PER_S = {"m": 0.2, "px": 5.0}  # slower than this, a direction is noise


class Slicing(NamedTuple):
    """`[agents]` indices into `labels`, in the order of `Report.per_agent`. -1 is in no slice."""

    labels: list[str]
    codes: np.ndarray


def slicings(report: Report, data: Dataset) -> dict[str, Slicing]:
    """By title. The crowd is left out where only the scored agents were prepared."""
    agents, unit = per_agent_of(report), data.info.unit
    speed, crowd, turn = _traits(report, data)
    found = {}
    if np.isfinite(speed).any():
        found[f"Speed at the present ({unit}/s)"] = _by_quantile(speed, whole=False)
        if data.has_context:
            found["Agents in the scene"] = _by_quantile(crowd, whole=True)
        codes = np.where(turn < 0, 0, 1 + np.digitize(turn, _TURNS_DEG))
        labels = ["at rest", *_ranges([0, *_TURNS_DEG, 180])]
        found["Turn of the true path (deg)"] = Slicing(labels, np.where(np.isnan(turn), -1, codes))
    for name, own in data.info.slices.items():
        if name not in agents:
            continue
        distinct, index = np.unique(agents[name], return_inverse=True)
        codes = np.array([own.index(label) if label in own else -1 for label in distinct.tolist()])
        found[name.replace("_", " ").capitalize()] = Slicing(list(own), codes[index])
    return found


def check_data(report: Report, data: Dataset) -> None:
    if report.data is None or report.data.hash != data.hash:
        raise InputError(f"the report is on {report.fields.get('data')}, and not on {data!r}")
    if report.fields.get("subset", "") != data.subset:
        raise InputError("the report is on other scenes of this data: give the same `data.select(...)` view")


def _traits(report: Report, data: Dataset) -> np.ndarray:
    """`[3, agents]` the speed, the crowd and the turn. NaN if not read."""
    check_data(report, data)
    scenes = per_agent_of(report)["scene"]
    view = data.select(context=True, multi_agent=False)
    view = view.select(multi_agent=len(scenes) > view.agent_count)
    if len(scenes) != view.agent_count:
        raise InputError(f"the report holds {len(scenes):,} of the {view.agent_count:,} agents' results")
    points = sum(w * n for w, n in view.widths.items()) * (data.info.obs_len + data.info.pred_len)
    traits = np.full((3, len(scenes)), np.nan)
    for batch in view.batches(_BATCH_SCENES, shard=(0, math.ceil(points / _MOST_POINTS))):
        scene, slot = np.nonzero(batch.scored)
        rank = np.cumsum(batch.scored, axis=1)[scene, slot] - 1
        rows = np.searchsorted(scenes, batch.index[scene]) + rank
        traits[0, rows], traits[2, rows] = _motion(batch, scene, slot, data)
        traits[1, rows] = batch.observed.valid[..., -1].sum(axis=1)[scene]
    return traits


def _motion(batch: Batch, scene: np.ndarray, slot: np.ndarray, data: Dataset) -> tuple[np.ndarray, ...]:
    """The speed, and the angle between the velocity and the way to the last true point; -1 if standing."""
    valid = batch.valid[scene, slot]
    steps = valid.shape[-1] - valid[:, ::-1].argmax(axis=1)
    velocity = batch.observed.velocity[scene, slot, -1] @ [1, 1j]
    way = (batch.target[scene, slot, steps - 1] - batch.last_position[scene, slot]) @ [1, 1j]
    slowest = np.minimum(np.abs(velocity), np.abs(way) / (steps * data.info.dt))
    turn = np.abs(np.angle(way * velocity.conj(), deg=True))
    turn = np.where(slowest < _STILL_PER_S[data.info.unit], -1, turn)
    seen = batch.observed.valid[scene, slot, -1]
    return np.where(seen, np.abs(velocity), np.nan), np.where(seen & valid.any(axis=1), turn, np.nan)


def _by_quantile(values: np.ndarray, *, whole: bool) -> Slicing:
    """Up to four slices of about equal size, with round edges."""
    known = values[np.isfinite(values)]
    quartiles = np.quantile(known, [0.25, 0.5, 0.75])
    edges = np.unique(np.ceil(quartiles) if whole else [float(f"{edge:.2g}") for edge in quartiles.round(1)])
    edges = edges[edges > known.min()]
    if whole:
        starts, ends = [known.min(), *edges], [*edges - 1, known.max()]
        labels = [f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in zip(starts, ends, strict=True)]
    else:
        bounds = [0, *edges]
        labels = [*_ranges(bounds), f"from {bounds[-1]:g}"]
    return Slicing(labels, np.where(np.isfinite(values), np.digitize(values, edges), -1))


def _ranges(edges: list[float]) -> list[str]:
    return [f"{low:g} to {high:g}" for low, high in itertools.pairwise(edges)]
