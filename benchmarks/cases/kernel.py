"""The displacement kernel: the headline shapes, shapes it was not tuned to, and each single metric."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxeval
from benchmarks.harness import Case, Settings
from benchmarks.peers import PLAIN_JAX, kernel_peers, plain_errors, plain_jax, random_inputs

HEADLINE_SHAPES = ((20, 12), (6, 60), (6, 80))
_OTHER_SHAPES = ((10, 12), (6, 12), (6, 16), (6, 30), (7, 37), (3, 13), (1, 12), (64, 50))
_BYTES = {"validation": 2**26, "tenfold": 10 * 2**26}  # ETH/UCY at K=20 is 66 MB, and AV2 72 MB


def agents_for(size: str, modes: int, steps: int) -> int:
    return 32 * 8 if size == "small" else _BYTES[size] // (8 * modes * steps) // 8 * 8


def minima(pred: Any, target: Any, valid: Any) -> tuple[Any, Any]:
    """What users write."""
    return jaxeval.min_ade(pred, target, valid).value, jaxeval.min_fde(pred, target, valid).value


def minima_case(
    size: str, agents: int, modes: int, steps: int, *, compiled: bool, note: str = "", **options: Any
) -> Case:
    inputs = random_inputs((agents,), modes, steps, **options)
    headline = (modes, steps) in HEADLINE_SHAPES and not options
    targets = {PLAIN_JAX: 10, "torch.compile": 2} if headline else {PLAIN_JAX: 6}
    return Case(
        f"min_ade + min_fde, K={modes} T={steps}{note}",
        size,
        "jit",
        functools.partial(jax.jit(minima), *jax.device_put(inputs)),
        kernel_peers(inputs, compiled=compiled),
        {} if size == "small" else targets,
        sum(array.nbytes for array in inputs),
    )


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        for modes, steps in HEADLINE_SHAPES:
            compiled = settings.compiled_peers and size == "validation"
            yield minima_case(size, agents_for(size, modes, steps), modes, steps, compiled=compiled)
        for modes, steps in HEADLINE_SHAPES[:2]:
            yield from _interfaces(size, modes, steps)
        if size == "validation":
            yield from _untuned(size)
        if size != "tenfold":
            yield from _single_metrics(size)


def _untuned(size: str) -> Iterator[Case]:
    for modes, steps in _OTHER_SHAPES:
        yield minima_case(size, agents_for(size, modes, steps), modes, steps, compiled=False)
    agents = agents_for(size, 6, 60)
    yield minima_case(size, agents, 6, 60, compiled=False, note=", 3-D", dimensions=3)
    yield minima_case(size, agents, 6, 60, compiled=False, note=", 90% masked", masked=0.9)
    pred, target, valid = jax.device_put(random_inputs((agents,), 6, 60))
    narrow = (pred.astype(jnp.bfloat16), target, valid)
    yield beside_plain("min_ade + min_fde, K=6 T=60, bfloat16", size, minima, plain_jax, narrow, 6)


def beside_plain(
    name: str, size: str, ours: Any, plain: Any, inputs: Any, target: float | None = None
) -> Case:
    return Case(
        name,
        size,
        "jit",
        functools.partial(jax.jit(ours), *inputs),
        {PLAIN_JAX: functools.partial(jax.jit(plain), *inputs)},
        {PLAIN_JAX: target} if target and size != "small" else {},
        sum(array.nbytes for array in inputs),
    )


def _interfaces(size: str, modes: int, steps: int) -> Iterator[Case]:
    """Eager calls, and gradients."""
    host = random_inputs((agents_for(size, modes, steps),), modes, steps)
    inputs, shape = jax.device_put(host), f"K={modes} T={steps}"
    eager_plain = functools.partial(plain_jax.__wrapped__, *inputs)  # type: ignore[attr-defined]
    yield Case(
        f"min_ade + min_fde, {shape}",
        size,
        "eager",
        functools.partial(minima, *inputs),
        {PLAIN_JAX: eager_plain},
    )
    if size == "tenfold":
        return
    wide = (host[0].astype(np.float64), host[1].astype(np.float64), host[2])
    yield Case(
        f"min_ade of float64 NumPy arrays, {shape}",
        size,
        "eager",
        lambda: jaxeval.min_ade(*wide).value,
        {
            "plain NumPy": lambda: (
                (np.linalg.norm(wide[0] - wide[1][:, None], axis=-1) * wide[2][:, None]).sum(-1).min(-1)
                / wide[2].sum(-1)
            )
        },
    )
    for share, note in [(1, "")] + [(4, ", a quarter of the agents")] * (size == "validation"):
        part = [array[: len(array) // share] for array in inputs]
        ours = jax.value_and_grad(lambda *a: jaxeval.min_ade(*a).mean())
        plain = jax.value_and_grad(lambda *a: plain_jax(*a)[0].mean())
        case = beside_plain(f"value and gradient of min_ade, {shape}{note}", size, ours, plain, part, 4)
        floor = {"a bare copy of pred": functools.partial(_copy, part[0])}
        yield dataclasses.replace(case, peers={**case.peers, **floor})


_negated = jax.jit(jnp.negative)


def _copy(pred: Any) -> None:
    """The least that a gradient costs: reading the predictions, and writing a new array of their size."""
    _negated(pred).block_until_ready()


def _single_metrics(size: str) -> Iterator[Case]:
    inputs = jax.device_put(random_inputs((agents_for(size, 6, 60) // 8, 8), 6, 60))
    forms: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "min_ade": (jaxeval.min_ade, lambda d, ade, fde: ade.min(-1)),
        "min_fde": (jaxeval.min_fde, lambda d, ade, fde: fde.min(-1)),
        "miss": (jaxeval.miss, lambda d, ade, fde: 1.0 * (fde.min(-1) > 2)),
        "joint_min_ade": (jaxeval.joint_min_ade, lambda d, ade, fde: ade.mean(-2).min(-1)),
        "joint_min_fde": (jaxeval.joint_min_fde, lambda d, ade, fde: fde.mean(-2).min(-1)),
    }
    for name, (ours, plain) in forms.items():
        yield beside_plain(
            f"{name} alone, K=6 T=60",
            size,
            lambda *a, f=ours: f(*a).value,
            lambda *a, f=plain: f(*plain_errors(*a)),
            inputs,
        )
    pred, target, valid = jax.device_put(random_inputs((agents_for(size, 1, 60),), 1, 60))
    forms = {
        "ade": (jaxeval.ade, lambda v, d, ade, fde: ade[:, 0]),
        "fde": (jaxeval.fde, lambda v, d, ade, fde: fde[:, 0]),
        "displacement": (jaxeval.displacement, lambda v, d, ade, fde: jnp.where(v, d[:, 0], 0)),
    }
    for name, (ours, plain) in forms.items():
        yield beside_plain(
            f"{name} alone, T=60",
            size,
            lambda *a, f=ours: f(*a).value,
            lambda p, t, v, f=plain: f(v, *plain_errors(p[:, None], t, v)),
            (pred[:, 0], target, valid),
        )
