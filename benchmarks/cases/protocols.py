"""Each protocol's `tally` beside the plain JAX for its own metrics."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxeval
from benchmarks.cases.kernel import agents_for
from benchmarks.harness import Case, Settings
from benchmarks.peers import PLAIN_JAX, plain_errors, random_inputs

Means = dict[str, Any]


def _at(values: Any, index: Any) -> Any:
    return jnp.take_along_axis(values, index[..., None], axis=-1)[..., 0]


def _top(k: int, probs: Any, *arrays: Any) -> list[Any]:
    if k >= probs.shape[-1]:
        return [probs, *arrays]
    kept, order = jax.lax.top_k(probs, k)
    return [kept / kept.sum(-1, keepdims=True), *(jnp.take_along_axis(a, order, axis=-1) for a in arrays)]


def _eth_ucy(pred: Any, target: Any, valid: Any, probs: Any) -> Means:
    distances, ade, fde = plain_errors(pred, target, valid)
    best = jnp.take_along_axis(distances, fde.argmin(-1)[..., None, None], axis=-2)[..., 0, :]
    means = {"by_step": jnp.where(valid, best, 0).sum((0, 1)) / valid.sum((0, 1))}
    if pred.shape[2] == 1:
        mse = jnp.where(valid, best**2, 0).sum(-1) / valid.sum(-1)
        return means | {"ADE": ade.mean(), "FDE": fde.mean(), "MSE": mse.mean()}
    for name, errors in (("ADE", ade), ("FDE", fde)):
        joint = errors.mean(1).min(-1).mean()  # the scenes are equally full, so the two joint means agree
        means |= {f"min{name}_20": errors.min(-1).mean(), f"J{name}_20": joint, f"scene{name}_20": joint}
    return means


def _argoverse(
    depths: tuple[int, ...], first_version: bool, pred: Any, target: Any, valid: Any, probs: Any
) -> Means:
    means: Means = {}
    errors = plain_errors(pred, target, valid)[1:]
    for k in depths:
        p, ade, fde = _top(k, probs, *errors)
        best, least_ade = fde.argmin(-1), ade.min(-1)
        p, ade, fde = _at(p, best), _at(ade, best), _at(fde, best)
        values = {"minADE": least_ade, "minFDE": fde, "MR": fde > 2, "brier-minFDE": fde + (1 - p) ** 2}
        if first_version:
            penalty = -jnp.log(jnp.maximum(p, 0.05))
            values |= {
                "minADE": ade,
                "brier-minADE": ade + (1 - p) ** 2,
                "p-MR": jnp.where(fde > 2, 1, 1 - p),
            }
            values |= {"p-minADE": ade + penalty, "p-minFDE": fde + penalty}
        elif k > 1 and len(depths) > 1:
            values["ADE_at_minFDE"] = ade
        means |= {f"{key}_{k}": value.mean() for key, value in values.items()}
    return means


def _multi_agent(pred: Any, target: Any, valid: Any, probs: Any) -> Means:
    _, ade, fde = plain_errors(pred, target, valid)
    world_ade, world_fde = ade.mean(1), fde.mean(1)
    means: Means = {}
    for k, best in ((6, world_fde.argmin(-1)), (1, probs.argmax(-1))):
        path = jnp.take_along_axis(pred, best[:, None, None, None, None], axis=2)[:, :, 0]
        near = jnp.linalg.norm(path[:, :, None] - path[:, None], axis=-1) < 1
        near &= valid[:, :, None] & valid[:, None] & ~jnp.eye(pred.shape[1], dtype=bool)[..., None]
        values = {
            "avgMinADE": world_ade.min(-1) if k > 1 else _at(world_ade, best),
            "avgMinFDE": _at(world_fde, best),
            "avgBrierMinFDE": _at(world_fde, best) + (1 - _at(probs, best)) ** 2 * (k > 1),
            "actorMR": _at(fde, best[:, None]) > 2,
            "actorCR": near.any((2, 3)),
        }
        values |= {"avgADE_at_minFDE": _at(world_ade, best)} if k > 1 else {}
        means |= {f"{key}_{k}": value.mean() for key, value in values.items()}
    return means


def _nuscenes(pred: Any, target: Any, valid: Any, probs: Any) -> Means:
    distances, *errors = plain_errors(pred, target, valid)
    peak = jnp.where(valid[..., None, :], distances, 0).max(-1)
    _, *ranked = (jnp.take_along_axis(a, jax.lax.top_k(probs, 5)[1], axis=-1) for a in (probs, *errors, peak))
    means: Means = {}
    for k in (1, 5, 10):
        ade, fde, largest = (a[..., :k].min(-1) for a in (ranked if k < 10 else (*errors, peak)))
        means |= {
            f"minADE_{k}": ade.mean(),
            f"minFDE_{k}": fde.mean(),
            f"MissRate_{k}": (largest >= 2).mean(),
        }
    return means


def _trajnetpp(pred: Any, target: Any, valid: Any, probs: Any) -> Means:
    _, ade, fde = plain_errors(pred, target, valid)
    top3 = {"top3_ADE": ade.min(-1).mean(), "top3_FDE": _at(fde, ade.argmin(-1)).mean()}
    return {"ADE": ade[..., 0].mean(), "FDE": fde[..., 0].mean(), **top3}


# protocol, modes, steps, agents in a scene, plain code
_ROWS: tuple[tuple[str, int, int, int, Any], ...] = (
    ("eth_ucy", 20, 12, 8, _eth_ucy),
    ("eth_ucy", 1, 12, 8, _eth_ucy),
    ("av2", 6, 60, 1, functools.partial(_argoverse, (6, 1), False)),
    ("av2_multi_agent", 6, 60, 8, _multi_agent),
    ("av1", 6, 30, 1, functools.partial(_argoverse, (6, 3, 1), True)),
    ("nuscenes", 10, 12, 1, _nuscenes),
    ("unitraj", 6, 60, 4, functools.partial(_argoverse, (6,), False)),
    ("trajnetpp", 3, 12, 1, _trajnetpp),
)


class _Means:
    """A tally that the agreement check reads as its means. The timed call ends at the tally."""

    def __init__(self, tally: jaxeval.Tally) -> None:
        self._tally = jax.block_until_ready(tally)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        row = self._tally.report().rows["all"]
        return np.array([*(row.metrics[key] for key in sorted(row.metrics)), *row.error_by_step])


def _flat(plain: Any, *inputs: Any) -> Any:
    means = plain(*inputs)
    curve = means.pop("by_step", jnp.zeros(0))
    return jnp.concatenate([jnp.stack([means[key] for key in sorted(means)]), curve])


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        for row in _ROWS:
            yield from _protocol_cases(size, *row)


def _protocol_cases(size: str, name: str, modes: int, steps: int, width: int, plain: Any) -> Iterator[Case]:
    protocol, scenes = (
        jaxeval.protocol(name),
        32 if size == "small" else agents_for(size, modes, steps) // width,
    )
    pred, target, valid = random_inputs((scenes, width), modes, steps)
    if protocol.joint:  # lanes 5 m apart, so that some agents collide and others do not
        lanes = np.arange(width, dtype=np.float32)[:, None, None] * np.array([5, 0], np.float32)
        pred, target = pred + lanes[:, None], target + lanes
    probs = np.random.default_rng(1).dirichlet(np.ones(modes), scenes if protocol.joint else (scenes, width))
    inputs = jax.device_put((pred, target, valid, probs.astype(np.float32)))
    reads_probs = name not in ("eth_ucy", "trajnetpp")
    empty = protocol.empty(modes=modes, steps=steps)

    def step(tally: jaxeval.Tally, pred: Any, target: Any, valid: Any, probs: Any) -> jaxeval.Tally:
        return tally.merge(protocol.tally(pred, target, valid, probs=probs if reads_probs else None))

    flat = functools.partial(_flat, plain)
    forms: dict[str, tuple[Any, Any]] = {"jit": (jax.jit(step), jax.jit(flat))}
    if size != "tenfold":
        forms["eager"] = step, flat
    for interface, (ours, theirs) in forms.items():
        yield Case(
            f"{name} tally, K={modes} T={steps}",
            size,
            interface,
            lambda ours=ours: _Means(ours(empty, *inputs)),  # type: ignore[misc]
            {PLAIN_JAX: functools.partial(theirs, *inputs)},
            {}
            if size == "small" or interface == "eager"
            else {PLAIN_JAX: 10 if (modes, steps) in ((20, 12), (6, 60)) else 6},
            sum(array.nbytes for array in inputs),
        )
