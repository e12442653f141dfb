"""KDE-NLL and collisions on ETH/UCY's five test sets, for 20 samples around constant velocity."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxeval
from benchmarks.harness import Case, SelfTimed, Settings

SAMPLES = 20
THRESHOLD_M = 0.2
_KDE_STRIDE, _COLLISION_STRIDE = 101, 11


class Scenes(NamedTuple):
    """A padded batch, or one scene's scored agents."""

    pred: np.ndarray
    target: np.ndarray
    valid: np.ndarray


def spiral(batch: jaxeval.Batch) -> np.ndarray:
    """`[S, A, K, T, 2]`: each sample repeats the last displacement plus a point of a sunflower spiral."""
    k = np.arange(SAMPLES)
    offsets = 0.03 * np.sqrt(k)[:, None] * np.stack([np.cos(2.4 * k), np.sin(2.4 * k)], axis=-1)
    last = batch.last_position[:, :, None]
    step = last - batch.observed.position[:, :, None, -2] + offsets
    ahead = np.arange(1, batch.target.shape[2] + 1)[:, None]
    return (last[..., None, :] + ahead * step[..., None, :]).astype(np.float32)


def scipy_kde_nll(scene: Scenes) -> np.ndarray:
    """`[A]`, with one `gaussian_kde` for each agent and step."""
    from scipy.stats import gaussian_kde

    densities = [
        [gaussian_kde(samples[:, step].T).logpdf(point)[0] for step, point in enumerate(path)]
        for samples, path in zip(scene.pred, scene.target, strict=True)
    ]
    return -np.maximum(densities, -20).mean(axis=-1)


def numpy_collisions(scene: Scenes) -> np.ndarray:
    """`[A, K]`, from the closest approach of all pairs at once."""
    offset = scene.pred[:, None] - scene.pred[None]
    start, move = offset[..., :-1, :], np.diff(offset, axis=-2)
    share = np.clip(-(start * move).sum(-1) / np.maximum((move * move).sum(-1), 1e-12), 0, 1)
    near = np.linalg.norm(start + share[..., None] * move, axis=-1).min(-1) < THRESHOLD_M
    return (near & ~np.eye(len(near), dtype=bool)[..., None]).any(axis=1)


def _ours(score: Callable[[Scenes], jaxeval.Masked], batches: Sequence[Scenes], stride: int) -> SelfTimed:
    """Times all the batches, and gives the mean over the scenes that the peer samples."""
    start = time.perf_counter()
    results = jax.block_until_ready([score(batch) for batch in batches])
    seconds = time.perf_counter() - start
    scenes = [
        value[valid]
        for result in jax.device_get(results)
        for value, valid in zip(result.value, result.valid, strict=True)
        if valid.any()
    ]
    return SelfTimed(np.concatenate(scenes[::stride]).mean(), seconds)


def _sampled(score: Callable[[Scenes], Any], scenes: Sequence[Scenes], stride: int, power: int) -> SelfTimed:
    """Times every `stride`th scene, and scales by the work, which goes as agents to the `power`."""
    work = np.array([len(scene.pred) for scene in scenes]) ** power
    start = time.perf_counter()
    results = [score(scene) for scene in scenes[::stride]]
    seconds = (time.perf_counter() - start) * float(work.sum() / work[::stride].sum())
    return SelfTimed(np.concatenate(results).mean(), seconds)


def cases(settings: Settings) -> Iterator[Case]:
    if settings.data is None or "validation" not in settings.sizes:
        return
    data = jaxeval.prepare("eth_ucy", settings.data / "eth_ucy").select(context=False)
    batches = [Scenes(spiral(batch), batch.target, batch.valid) for batch in data.batches(64)]
    scenes = [
        Scenes(pred[scored], target[scored], valid[scored])
        for batch in batches
        for pred, target, valid in zip(*batch, strict=True)
        if (scored := valid.any(axis=-1)).any()
    ]
    shape = f"{data.agent_count:,} agents, K={SAMPLES}"
    yield Case(
        f"KDE-NLL, {shape}",
        "validation",
        "eager",
        lambda: _ours(lambda batch: jaxeval.kde_nll(*batch), batches, _KDE_STRIDE),
        {"SciPy loop": lambda: _sampled(scipy_kde_nll, scenes, _KDE_STRIDE, 1)},
        {"SciPy loop": 300},
    )
    yield Case(
        f"collisions, {shape}",
        "validation",
        "eager",
        lambda: _ours(lambda batch: jaxeval.collisions(batch.pred, batch.valid), batches, _COLLISION_STRIDE),
        {"NumPy loop": lambda: _sampled(numpy_collisions, scenes, _COLLISION_STRIDE, 2)},
        {"NumPy loop": 100},
        tolerance=1e-3,  # some pairs lie on the threshold itself
    )
