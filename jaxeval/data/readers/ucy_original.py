"""The UCY recordings as first published: .vsp files of control points, most in pixels."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import numpy as np

from jaxeval.data.plausibility import check_unit, usual_step
from jaxeval.data.readers.releases import find_files
from jaxeval.data.recording import MAX_COORDINATE, Recording, check_every
from jaxeval.data.scenes import Source
from jaxeval.data.tables.text_files import open_text
from jaxeval.data.tables.units import METRES
from jaxeval.data.windows import WindowOptions, windowed_pedestrians
from jaxeval.errors import InputError
from jaxeval.limits import check_limit

FRAMES_PER_SECOND = 25
MAX_SAMPLES = 10_000_000
CREDIT = "Data: UCY by Lerner et al. (CGF 2007), interpolated linearly between annotated points."
# From pixels to metres, as in every four-column UCY file.
_USUAL_HOMOGRAPHY = np.array([[0.02104651, 0, 7.57676355], [0, 0.02386598, 6.87340224], [0, 0, 1]])
_SLOWEST_WALK_M_S, _FASTEST_WALK_M_S = 0.3, 4.0
_FEW_PIXELS = 100


def read(
    data: Path | None, *, every: int = 10, unit: str | None = None, **window_options: Unpack[WindowOptions]
) -> Source:
    """Every .vsp file at each `every`-th video frame, in metres.

    `unit` is that of the control points. Without it, their speed tells pixels from metres. Pixels are
    mapped by the H.txt beside the file, if there is one.
    """
    check_every(every)
    check_unit(unit)
    files = find_files(data, "ucy_original", "*.vsp", companions=("h.txt",))
    recordings, scales = [], collections.defaultdict(list)
    for name, path in files.items():
        recording = _read_splines(name, path, every)
        homography, scale = _scale(recording, path, unit)
        recordings.append(_projected(recording, homography, path))
        scales[scale].append(name)
    return windowed_pedestrians(
        {"all": recordings},
        dataset="ucy_original",
        version="original UCY splines",
        dt=every / FRAMES_PER_SECOND,
        unit=None if unit is None else "m",
        options={"every": every} | ({} if unit is None else {"unit": unit}),
        notes=(
            CREDIT,
            *(f"In metres {by}: {', '.join(names)}." for by, names in scales.items()),
            *files.notes,
        ),
        **window_options,
    )


def _scale(recording: Recording, annotation: Path, unit: str | None) -> tuple[np.ndarray, str]:
    """The homography from the file's points to metres, and where it comes from."""
    if unit in METRES:
        return np.diag([METRES[unit], METRES[unit], 1]), f"from {unit}"
    # People cover about 1.3 m a second, which is some 60 pixels.
    pace = usual_step(recording) * FRAMES_PER_SECOND / recording.stride
    is_small = np.abs(recording.position).max() < _FEW_PIXELS
    in_metres = unit is None and (0 if is_small else _SLOWEST_WALK_M_S) < pace < _FASTEST_WALK_M_S
    own = next(
        (path for path in map(annotation.with_name, ("H.txt", "h.txt", "H.TXT")) if path.is_file()), None
    )
    if own is not None:
        homography = _read_homography(own)
        mapped = usual_step(_projected(recording, homography, own)) * FRAMES_PER_SECOND / recording.stride
        if not in_metres or mapped > _SLOWEST_WALK_M_S:
            return homography, "by their own H.txt"
    return (np.eye(3), "already") if in_metres else (_USUAL_HOMOGRAPHY, "by the four-column files' scale")


def _projected(recording: Recording, homography: np.ndarray, source: Path) -> Recording:
    projected = np.column_stack([recording.position, np.ones(len(recording.frame))]) @ homography.T
    if not (np.abs(projected[:, :2]) < MAX_COORDINATE * np.abs(projected[:, 2:])).all():
        raise InputError(f"{source} maps a point of {recording.name} to no finite position")
    return dataclasses.replace(recording, position=projected[:, :2] / projected[:, 2:])


def _read_splines(name: str, path: Path, every: int) -> Recording:
    """People are numbered from 1 in the file's order. Gaze gives away the future, so it is left out."""
    frames, pixels, lines, total = [np.arange(0)], [np.empty((0, 2))], [], 0
    for line, points in _splines(path):
        x, y, frame = points.T
        if (np.diff(frame) < 0).any():
            raise InputError(f"{path}, line {line}: this spline's frames go backwards")
        samples = range(int(np.ceil(frame[0] / every)), int(frame[-1] // every) + 1)
        total += len(samples)
        check_limit(total, MAX_SAMPLES, f"samples up to {path}, line {line}")
        at = np.arange(samples.start, samples.stop) * every
        frames.append(at)
        pixels.append(np.stack([np.interp(at, frame, x), np.interp(at, frame, y)], axis=1))
        lines.append(line)
    if not total:
        raise InputError(f"{path} has no spline with a frame that is a multiple of {every}")
    agent = np.repeat(np.arange(len(frames)), [len(at) for at in frames])
    return Recording.from_rows(
        name,
        np.concatenate(frames),
        agent,
        np.concatenate(pixels),
        where=lambda row: f"{path}, line {lines[agent[row] - 1]}",
        stride=every,
    )


def _read_homography(path: Path) -> np.ndarray:
    with open_text(path) as file:
        words = file.read().replace(",", " ").split()
    with contextlib.suppress(ValueError):
        matrix = np.array(words, float).reshape(3, 3)
        if np.linalg.matrix_rank(matrix) == 3:
            return matrix
    raise InputError(f"{path} is not an invertible 3 by 3 matrix")


def _splines(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Each spline's first line and its `[points, 3]` x, y and frame. Obstacles may follow them."""
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())

        def take(count: int, what: str) -> tuple[int, list[float]]:
            number, line = next(lines, (0, ""))
            if not number:
                raise InputError(f"{path} is empty or cut off: it ends where {what} should be")
            words = line.split(" - ")[0].split()
            with contextlib.suppress(ValueError):
                values = [float(word) for word in words]
                is_count = count > 1 or (len(values) == 1 and values[0] >= 0 and values[0].is_integer())
                if len(values) == count and is_count and all(abs(value) < 2**53 for value in values):
                    return number, values
            raise InputError(f"{path}, line {number}: expected {what}, not {line.strip()[:60]!r}")

        for _ in range(int(take(1, "the number of splines")[1][0])):
            line, (count,) = take(1, "a number of control points")
            if points := [take(4, "x, y, frame and gaze")[1][:3] for _ in range(int(count))]:
                yield line, np.array(points)
