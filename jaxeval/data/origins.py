"""Chooses each scene's origin, so that float32 holds the positions around it."""

import numpy as np

from jaxeval.data.plausibility import usual_step
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import scene_name
from jaxeval.errors import InputError

_NEAR = 1024.0  # float32 holds a smaller offset to a tenth of a millimetre
_OUTLYING = 100  # an agent is far if it is this many times the median distance from the middle
_MOST_ROUNDING, _MOST_ROUNDING_PER_STEP = 0.002, 0.005


def scene_origins(
    recording: Recording, present: np.ndarray, counts: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    """`[S, 2]`: the mean of each scene's agents, or their median where a far agent drags the mean away.

    Args:
        recording: The tracks.
        present: `[N]` the row of each agent at its scene's present.
        counts: `[S]` agents in each scene.
        scored: `[N]` the agents that are refused if they lie too far from the origin.
    """
    points, starts = recording.position.take(present, axis=0), np.cumsum(counts) - counts
    mean = np.add.reduceat(points, starts) / counts[:, None]
    if np.abs(points - np.repeat(mean, counts, axis=0)).max() < _NEAR:
        return mean
    scene = np.repeat(np.arange(len(counts)), counts)

    def median(values: np.ndarray) -> np.ndarray:
        return values[np.lexsort((values, scene))[starts + counts // 2]]

    middle = np.stack([median(points[:, 0]), median(points[:, 1])], axis=1)
    apart = np.abs(points - middle[scene]).max(axis=1)
    dragged = np.abs(mean - middle).max(axis=1) > np.maximum(_NEAR, _OUTLYING * median(apart))
    origin = np.where(dragged[:, None], middle, mean)

    rounding = np.spacing(np.abs(points - origin[scene]).max(axis=1).astype(np.float32)) / 2
    spoiled = scored & (rounding > max(_MOST_ROUNDING, _MOST_ROUNDING_PER_STEP * usual_step(recording)))
    if spoiled.any():
        members = np.flatnonzero(scene == scene[spoiled.argmax()])
        far = members[apart[members].argmax()]
        distance = np.linalg.norm(points[members] - points[far], axis=1)
        names = recording.agent_names[recording.agent[present[[far, members[distance.argmax()]]]]]
        place = scene_name(recording.name, recording.frame_label(recording.frame[present[far]]))
        raise InputError(
            f"{place}: agent {names[0]} lies {distance.max():,.0f} from agent {names[1]}, too far for one "
            "scene to hold both precisely. Remove the stray rows, or give far agents their own recording"
        )
    return origin
