"""A seeded crowd whose people cross a square and avoid each other, for runs with no download."""

from pathlib import Path
from typing import Unpack

import numpy as np

from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Source
from jaxeval.data.windows import WindowOptions, windowed_pedestrians
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

DT = 0.4
MAX_FRAMES = 1_000_000
_RADIUS_M = 10.0
_ARRIVALS_PER_FRAME = 0.3
_RELAXATION_S = 1.0
_PUSH_M_S2, _PUSH_RANGE_M = 3.0, 0.6


def read(
    data: Path | None, *, seed: int = 0, frames: int = 600, **window_options: Unpack[WindowOptions]
) -> Source:
    if data is not None:
        raise InputError(f"the simulated crowd reads no files: say what {data} is with --dataset")
    return windowed_pedestrians(
        {"all": [simulate(seed=seed, frames=frames)]},
        dataset="simulated",
        version="simulated crowd",
        dt=DT,
        options={"seed": seed, "frames": frames},
        notes=("The data is simulated: these figures say nothing about real people.",),
        **window_options,
    )


def simulate(*, seed: int = 0, frames: int = 600) -> Recording:
    """People enter on a circle, make for a point across it, repel each other, and leave on arrival."""
    if seed < 0 or frames < 1:
        raise InputError(f"the simulation needs a seed from 0 and at least 1 frame, not {seed} and {frames}")
    check_limit(frames, MAX_FRAMES, "simulated frames")
    random = np.random.default_rng(seed)
    rush = 1 + 0.9 * np.sin(np.arange(frames) / 40)  # so that agent counts are ragged
    entry = np.repeat(np.arange(frames), random.poisson(_ARRIVALS_PER_FRAME * rush))
    count = len(entry)
    # Points and vectors are complex numbers.
    position = _RADIUS_M * np.exp(2j * np.pi * random.random(count))
    goal = -position * np.exp(1j * random.normal(0, 0.5, count))
    pace = random.uniform(0.7, 1.5, count)
    velocity = pace * np.exp(1j * np.angle(goal - position))
    veer = np.zeros(count)
    rows = []
    here = np.arange(0)
    for frame in range(frames):
        entering = np.arange(*np.searchsorted(entry, [frame, frame + 1]))
        here = np.concatenate([here[np.abs(goal[here] - position[here]) > 1], entering])
        rows.append((np.full(len(here), frame), here, position[here]))
        apart = position[here, None] - position[here]
        gap = np.abs(apart)
        push = (_PUSH_M_S2 * np.exp(-gap / _PUSH_RANGE_M) * apart / np.maximum(gap, 1e-9)).sum(axis=1)
        veer[here] = 0.9 * veer[here] + random.normal(0, 0.12, len(here))
        wanted = pace[here] * np.exp(1j * (np.angle(goal[here] - position[here]) + veer[here]))
        velocity[here] += DT * ((wanted - velocity[here]) / _RELAXATION_S + push)
        position[here] += DT * velocity[here]
    frame_of_row, agent, point = map(np.concatenate, zip(*rows, strict=True))
    xy = np.stack([point.real, point.imag], axis=1)
    return Recording.from_rows("simulated", frame_of_row, agent, xy, where=lambda row: f"row {row}")
