"""The remaining metrics beside plain JAX, and nuScenes and TrajNet++ beside their own packages."""

import functools
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxeval
from benchmarks.cases.kernel import agents_for, beside_plain
from benchmarks.harness import Case, Settings
from benchmarks.peers import plain_errors, random_inputs

_NUSCENES_AGENTS = {"small": 32, "validation": 9041}
_TRAJNET_SCENES = {"small": 32, "validation": 500}
_DEPTHS = [1, 5, 10]


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        yield from _beside_plain_jax(size)
        if size in _NUSCENES_AGENTS and importlib.util.find_spec("nuscenes"):
            yield from _nuscenes(size, settings.scratch / "nuscenes.json")
        if size in _TRAJNET_SCENES and importlib.util.find_spec("trajnetplusplustools"):
            yield _trajnet_collisions(size)


def _beside_plain_jax(size: str) -> Iterator[Case]:
    inputs = jax.device_put(random_inputs((agents_for(size, 6, 60),), 6, 60))
    yield beside_plain(
        "expected_ade, K=6 T=60",
        size,
        lambda *arrays: jaxeval.expected_ade(*arrays).value,
        lambda *arrays: plain_errors(*arrays)[1].mean(-1),
        inputs,
    )

    def mixture(pred: Any, target: Any, valid: Any, scales: Any) -> Any:
        return jaxeval.mixture_nll(pred, target, valid, scales=scales).value

    yield beside_plain("mixture_nll, K=6 T=60", size, mixture, plain_mixture, (*inputs, inputs[0] + 1))

    def heading(pred: Any, target: Any, valid: Any, start: Any) -> Any:
        return jaxeval.heading_error(pred, target, valid, last_position=start, dt=0.4).mean()

    pred, target, valid = inputs
    yield beside_plain(
        "heading_error, T=60", size, heading, plain_heading, (pred[:, 0], target, valid, pred[:, 1, 0])
    )


def plain_mixture(pred: Any, target: Any, valid: Any, scales: Any) -> Any:
    densities = jax.scipy.stats.norm.logpdf(target[:, None], pred, scales).sum(-1)
    paths = jnp.where(valid[:, None], densities, 0).sum(-1)
    return -jax.nn.logsumexp(paths, axis=-1, b=1 / pred.shape[1]) / valid.sum(-1)


def plain_heading(pred: Any, target: Any, valid: Any, start: Any) -> Any:
    ours, true = (jnp.diff(path, axis=1, prepend=start[:, None]) for path in (pred, target))
    turn = jnp.degrees(jnp.arctan2(ours[..., 1], ours[..., 0]) - jnp.arctan2(true[..., 1], true[..., 0]))
    counted = valid & jnp.roll(valid, 1, axis=1).at[:, 0].set(True) & (jnp.linalg.norm(true, axis=-1) >= 0.08)
    return jnp.abs((turn + 180) % 360 - 180).mean(where=counted)


def _nuscenes(size: str, path: Path) -> Iterator[Case]:
    from nuscenes.eval.prediction import metrics as devkit

    agents, protocol = _NUSCENES_AGENTS[size], jaxeval.protocol("nuscenes")
    pred, target, _ = (array.astype(float) for array in random_inputs((agents, 1), 10, 12))
    probs = np.random.default_rng(1).dirichlet(np.ones(10), (agents, 1))
    jaxeval.nuscenes.write_submission(
        path, sample=np.arange(agents), instance=["car"] * agents, positions=pred[:, 0], probs=probs[:, 0]
    )

    def read() -> list[Any]:
        return [devkit.Prediction.deserialize(entry) for entry in json.loads(path.read_text())]

    entries, kinds = (
        read(),
        {"minADE": devkit.MinADEK, "minFDE": devkit.MinFDEK, "MissRate": devkit.MissRateTopK},
    )

    def score() -> dict[str, float]:
        rows = {name: list(map(kind(_DEPTHS, []), target[:, 0], entries)) for name, kind in kinds.items()}
        return {
            f"{name}_{k}": np.concatenate(rows[name])[:, i].mean()
            for name in rows
            for i, k in enumerate(_DEPTHS)
        }

    yield Case(
        f"nuScenes metrics, {agents:,} agents, from float64 NumPy",
        size,
        "eager",
        lambda: protocol.tally(pred, target, probs=probs).compute(),
        {"nuscenes-devkit": score},
    )
    yield Case(
        f"Read a nuScenes submission, {agents:,} agents",
        size,
        "host",
        lambda: jaxeval.nuscenes.read_predictions(path).positions,
        {"nuscenes-devkit": lambda: np.stack([entry.prediction for entry in read()])},
    )


def _trajnet_collisions(size: str) -> Case:
    import trajnetplusplustools as tools

    others, primary, _ = (array.astype(float) for array in random_inputs((_TRAJNET_SCENES[size],), 8, 12))

    def rows(path: np.ndarray) -> list[Any]:
        return [tools.TrackRow(step, 0, *point) for step, point in enumerate(path.tolist())]

    scenes = [
        (rows(path), list(map(rows, neighbours))) for path, neighbours in zip(primary, others, strict=True)
    ]

    def loop() -> np.ndarray:
        return np.array(
            [any(map(functools.partial(tools.metrics.collision, path), near)) for path, near in scenes]
        )

    return Case(
        f"TrajNet++ collisions, {len(scenes)} scenes of 8 neighbours",
        size,
        "eager",
        lambda: jaxeval.path_collision(primary, None, others, None).value,
        {"trajnetplusplustools": loop},
    )
