"""What a model calls around its network, eagerly and beside the same call under `jit`."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

import jaxeval
from benchmarks.harness import Case, Settings

UNDER_JIT = "the same under jit"
_SCENES = {"small": 32, "validation": 256, "tenfold": 2560}
_AGENTS, _ASKED, _MODES, _PAST, _FUTURE, _POLYLINES = 24, 8, 6, 50, 60, 200


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        for name, (function, arguments) in calls(_SCENES[size]).items():
            eager, jitted = (functools.partial(form, *arguments) for form in (function, jax.jit(function)))
            yield Case(f"{name}, {_SCENES[size]:,} scenes", size, "eager", eager, {UNDER_JIT: jitted})


def calls(scenes: int) -> dict[str, tuple[Callable[..., object], tuple[object, ...]]]:
    """Each function with its arguments, for driving scenes on the device."""
    random = np.random.default_rng(0)

    def numbers(*shape: int) -> jax.Array:
        return jax.device_put(random.standard_normal((scenes, *shape), np.float32))

    def mask(*shape: int) -> jax.Array:
        return jax.device_put(random.random((scenes, *shape)) < 0.9)

    def indices(count: int, limit: int) -> jax.Array:
        return jax.device_put(random.integers(limit, size=(scenes, count), dtype=np.int32))

    road_map = jaxeval.Map(numbers(_POLYLINES, 20, 2), mask(_POLYLINES, 20), indices(_POLYLINES, 4))
    past, seen = numbers(_AGENTS, _PAST, 2), mask(_AGENTS, _PAST)
    headings, slots = numbers(_AGENTS, _PAST), indices(_ASKED, _AGENTS)
    observed = jaxeval.Observed(past, past, headings, seen, predict_slots=slots, map=road_map)
    modes, path = numbers(_AGENTS, _MODES, _FUTURE, 2), numbers(_AGENTS, _FUTURE, 2)
    pose = numbers(_AGENTS, 2), numbers(_AGENTS)
    points = path, numbers(_AGENTS, _FUTURE, 2), jax.device_put(np.ones(path.shape, np.float32))
    return {
        "Observed.asked": (jaxeval.Observed.asked, (observed, path)),
        "augment": (functools.partial(jaxeval.augment, mirror=True, angle=0.5), (observed, path)),
        "nearest_polylines": (functools.partial(jaxeval.nearest_polylines, count=32), (road_map, *pose)),
        "backward_differences": (functools.partial(jaxeval.backward_differences, dt=0.1), (past, seen)),
        "to_agent_frame": (jaxeval.to_agent_frame, (past, *pose)),
        "to_city_frame": (jaxeval.to_city_frame, (modes, *pose)),
        "select_mode": (jaxeval.losses.select_mode, (modes, indices(_AGENTS, _MODES))),
        "gaussian_log_density": (jaxeval.gaussian_log_density, points),
        "laplace_log_density": (jaxeval.laplace_log_density, points),
    }
