"""Cuts a drive into one scenario for each sample in which the challenge lists an agent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxeval.data.agent_types import types_of_labels
from jaxeval.data.scenarios import Scenarios
from jaxeval.data.scenes import Role
from jaxeval.errors import InputError
from jaxeval.limits import MAX_AGENTS, MAX_STEPS, check_limit
from jaxeval.nuscenes.ground_truth import DT, PRED_LEN
from jaxeval.nuscenes.tables import EGO, Drive

OBS_LEN = 5
PRESENT = OBS_LEN - 1

_SECOND = 1e6
# As in the devkit, windows end strictly before these times, and a longer gap gives no speed.
_PAST_S, _FUTURE_S, _LONGEST_GAP_S = 2.15, 6.15, 1.5
_NONE = -1  # in place of a box or a sample


class _Listed(NamedTuple):
    instance: np.ndarray
    sample: np.ndarray


def cut(drive: Drive, names: Sequence[str]) -> Scenarios:
    """Scenarios in order of time, with the listed agents first and each group in order of token.

    `names` are the listed agents, as "<instance>_<sample>".
    """
    box_of = _box_grid(drive)
    listed = _find(drive, box_of, names)
    presents, scenario_of_listed = np.unique(listed.sample, return_inverse=True)
    # `[scenarios, instances, steps]`
    boxes = box_of[:, _window_samples(drive.timestamp, presents)].swapaxes(0, 1)
    boxes[scenario_of_listed, listed.instance, OBS_LEN:] = _futures(drive, box_of, listed)
    is_listed = np.zeros(boxes.shape[:2], bool)
    is_listed[scenario_of_listed, listed.instance] = True

    scenario, instance = np.nonzero((boxes[..., :OBS_LEN] != _NONE).any(axis=-1))
    order = np.lexsort((~is_listed[scenario, instance], scenario))
    scenario, instance = scenario[order], instance[order]
    box = boxes[scenario, instance]
    return Scenarios(
        recording=drive.sample_token[presents],
        agent_count=np.bincount(scenario),
        agent_id=drive.instance_token[instance],
        agent_type=types_of_labels([_label(category) for category in drive.category.tolist()], instance),
        asked=np.where(is_listed[scenario, instance], Role.SCORED, Role.CONTEXT),
        position=drive.position.take(box, axis=0),
        valid=box != _NONE,
        velocity=_velocities(drive).take(box, axis=0),
        heading=drive.heading[box],
        size=drive.size.take(box, axis=0),
        is_ego=(drive.instance_token == EGO)[instance],
    )


def _label(category: str) -> str:
    """The word for `types_of_labels`: "bus" of "vehicle.bus.rigid", "human" of "human.pedestrian.adult"."""
    group, *kinds = ("vehicle" if category == EGO else category).split(".")
    return next((kind for kind in kinds if kind in ("bus", "bicycle", "motorcycle")), group)


def _box_grid(drive: Drive) -> np.ndarray:
    """`[instances, samples + 1]` each box's row. The last column is empty, for `_NONE` to index."""
    check_limit(len(drive.instance_token), MAX_AGENTS, f"instances in {drive.name}")
    check_limit(len(drive.sample_token), MAX_STEPS, f"samples in {drive.name}")
    rows = np.arange(len(drive.sample), dtype=np.int32)
    box_of = np.full((len(drive.instance_token), len(drive.sample_token) + 1), _NONE, np.int32)
    box_of[drive.instance, drive.sample] = rows
    if len(twice := np.flatnonzero(box_of[drive.instance, drive.sample] != rows)):
        name = _name(drive, drive.instance[twice[0]], drive.sample[twice[0]])
        raise InputError(f"sample_annotation.json has more than one annotation of {name}")
    return box_of


def _find(drive: Drive, box_of: np.ndarray, names: Sequence[str]) -> _Listed:
    instances, samples = (
        {token: index for index, token in enumerate(tokens.tolist())}
        for tokens in (drive.instance_token, drive.sample_token)
    )
    pairs = []
    for name in names:
        instance, _, sample = name.partition("_")
        if instance not in instances or box_of[instances[instance], samples.get(sample, _NONE)] == _NONE:
            raise InputError(
                f"prediction_scenes.json lists {name[:80]} in {drive.name}, where the tables have no such "
                "annotation: download the tables and the map expansion again"
            )
        pairs.append((instances[instance], samples[sample]))
    return _Listed(*np.array(pairs).T)


def _window_samples(timestamp: np.ndarray, presents: np.ndarray) -> np.ndarray:
    """`[presents, steps]` the sample at each step of the 2 Hz grid. A missing sample leaves a hole."""
    strides = np.maximum(np.rint(np.diff(timestamp, prepend=timestamp[0]) / _SECOND / DT), 1)
    place = np.cumsum(strides)
    wanted = place[presents, None] + np.arange(-PRESENT, PRED_LEN + 1)
    sample = np.minimum(np.searchsorted(place, wanted), len(place) - 1)
    elapsed = (timestamp[sample] - timestamp[presents, None]) / _SECOND
    return np.where((place[sample] == wanted) & (elapsed > -_PAST_S) & (elapsed < _FUTURE_S), sample, _NONE)


def _futures(drive: Drive, box_of: np.ndarray, listed: _Listed) -> np.ndarray:
    """`[listed, 12]` the boxes that the official evaluator scores against: the next ones, at any step."""
    elapsed = (drive.timestamp - drive.timestamp[listed.sample, None]) / _SECOND
    boxes = box_of[listed.instance, :-1]
    is_ahead = (boxes != _NONE) & (elapsed > 0) & (elapsed < _FUTURE_S)
    rank = np.cumsum(is_ahead, axis=1)
    if len(short := np.flatnonzero(rank[:, -1] < PRED_LEN)):
        name = _name(drive, listed.instance[short[0]], listed.sample[short[0]])
        raise InputError(
            f"prediction_scenes.json lists {name}, which has {rank[short[0], -1]} annotations in 6 s "
            f"and needs {PRED_LEN}: download the tables and the map expansion again"
        )
    return boxes[is_ahead & (rank <= PRED_LEN)].reshape(-1, PRED_LEN)


def _velocities(drive: Drive) -> np.ndarray:
    """`[boxes, 2]` from each instance's previous box over the true time between them; 0 without one."""
    order = np.lexsort((drive.sample, drive.instance))
    gap = np.diff(drive.timestamp[drive.sample[order]]) / _SECOND
    follows = (np.diff(drive.instance[order]) == 0) & (gap > 0) & (gap <= _LONGEST_GAP_S)
    velocity = np.zeros_like(drive.position)
    velocity[order[1:][follows]] = np.diff(drive.position[order], axis=0)[follows] / gap[follows, None]
    return velocity


def _name(drive: Drive, instance: int, sample: int) -> str:
    return f"instance {drive.instance_token[instance]} in sample {drive.sample_token[sample]} of {drive.name}"
