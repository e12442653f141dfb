"""Training examples from crowds, of one fixed shape, so that a run compiles once and pads little."""

from collections.abc import Iterator

import numpy as np

import jaxeval
from benchmarks.models.agents import NEIGHBOURS
from benchmarks.models.reference import Examples
from jaxeval import backward_differences

_LOG_SCALE = (-0.3, 0.5)  # people walk at other speeds elsewhere, and recordings run at other rates
_NOISY_SHARE = 0.25  # some recordings are smoothed, and others jitter
_MAX_NOISE_M = 0.04


class Crops:
    """For each scored agent of a data set, the small scene of that agent and its nearest neighbours."""

    def __init__(self, data: jaxeval.Dataset) -> None:
        if not data.agent_count:
            raise jaxeval.InputError(f"the {data.info.options.get('split')} split has no agent to score")
        paths, masks, members, recordings, start = [], [], [], [], 0
        for batch in data.batches(256):
            scene, slot = np.nonzero(batch.scored)
            present, last = batch.observed.valid[..., -1], batch.last_position
            distance = np.linalg.norm(last[scene] - last[scene, slot, None], axis=-1)
            distance[np.arange(len(slot)), slot] = -1
            nearest = np.argsort(np.where(present[scene], distance, np.inf), axis=1)[:, :NEIGHBOURS]
            rows = np.where(present, start + np.cumsum(present).reshape(present.shape) - 1, -1)
            padding = ((0, 0), (0, NEIGHBOURS - nearest.shape[1]))
            members.append(np.pad(rows[scene[:, None], nearest], padding, constant_values=-1))
            paths.append(np.concatenate([batch.observed.position, batch.target], axis=2)[present])
            masks.append(np.concatenate([batch.observed.valid, batch.valid], axis=2)[present])
            recordings.append(batch.recording[scene])
            start += present.sum()
        # The last row is the padding that -1 picks.
        self._paths, self._masks = (
            np.concatenate([*a, np.zeros_like(a[0], shape=(1, *a[0].shape[1:]))]) for a in (paths, masks)
        )
        self._members, self._info = np.concatenate(members), data.info
        # A recording's share goes as the root of its size, so that the crowded ones do not swamp the rest.
        _, recording, sizes = np.unique(np.concatenate(recordings), return_inverse=True, return_counts=True)
        self._cumulative_weight = np.cumsum(sizes[recording] ** -0.5)

    def training(self, agents: int, random: np.random.Generator) -> Iterator[Examples]:
        """Endless batches, turned, mirrored, scaled and jittered, with a scene for every two agents."""
        scenes = (agents + 1) // 2
        while True:
            members = self._draw(scenes, random)
            angle, mirror = random.uniform(0, 2 * np.pi, scenes), random.choice([-1, 1], scenes)
            cos, sin = np.exp(random.uniform(*_LOG_SCALE, scenes)) * [np.cos(angle), np.sin(angle)]
            transform = np.stack([cos, sin, -mirror * sin, mirror * cos], axis=-1).reshape(-1, 1, 2, 2)
            noise = random.uniform(0, _MAX_NOISE_M, scenes) * (random.random(scenes) < _NOISY_SHARE)
            paths = self._paths[members] @ transform
            paths += noise[:, None, None, None] * random.standard_normal(paths.shape)
            yield self._examples(paths.astype(np.float32), self._masks[members], agents)

    def sample(self, batches: int, agents: int, random: np.random.Generator) -> list[Examples]:
        """Unaltered batches in which each scene's central agent is predicted."""
        draws = (self._draw(agents, random) for _ in range(batches))
        return [self._examples(self._paths[members], self._masks[members], agents) for members in draws]

    def _draw(self, scenes: int, random: np.random.Generator) -> np.ndarray:
        places = random.uniform(0, self._cumulative_weight[-1], scenes)
        return self._members[np.searchsorted(self._cumulative_weight, places)]

    def _examples(self, paths: np.ndarray, masks: np.ndarray, agents: int) -> Examples:
        """Chooses the scored agents that are most central, whose neighbours the crop has kept best."""
        past = self._info.obs_len
        seen = masks[..., :past]
        position = np.where(seen[..., None], paths[..., :past, :], 0)
        observed = jaxeval.Observed(position, *backward_differences(position, seen, self._info.dt), seen)
        rank = np.where(masks[..., past:].any(axis=-1), np.arange(NEIGHBOURS), NEIGHBOURS)
        chosen = np.argsort(rank, axis=None, kind="stable")[:agents].astype(np.int32)
        scene, slot = np.divmod(chosen, NEIGHBOURS)
        return Examples(observed, chosen, paths[scene, slot, past:], masks[scene, slot, past:])
