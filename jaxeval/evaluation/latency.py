"""The cost of a model: how long it takes to forecast one scene."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.evaluation.calls import SceneShape, scene_shape
from jaxeval.evaluation.forecaster import Method
from jaxeval.evaluation.models import Model, parameter_count
from jaxeval.evaluation.run import Run
from jaxeval.results.report import text_table

_PERCENTILES = {"median_ms": 50, "p90_ms": 90, "p99_ms": 99}


def latency(predictor: Model, data: Dataset, *, max_scenes: int = 500, seed: int = 0) -> dict[str, Any]:
    """Times a predictor on one scene at a time, from inputs on the device to a finished forecast.

    It draws up to `max_scenes` scenes at random, by `seed`. With a model for each fold, each is timed on its
    own row's share of them.

    Returns:
        A dict. `scenes`, `median_ms`, `p90_ms` and `p99_ms` describe all the times, and `by_agents` has the
        same for each range of agent counts. `compile_s` is the time of each shape's first call, which the
        other times leave out. `parameters` is the largest fold's count, or None if the predictor gives none.
        `device` and `predictor` say where and how it ran.
    """
    run = Run(predictor, data, seed=seed, context=True)
    compile_s, times, agents = 0.0, dict[int, list[float]](), dict[int, list[int]]()
    ends = np.cumsum([0, *(len(part.data) for part in run.parts)]) * max_scenes // len(run.data)
    for part, share in zip(run.parts, np.diff(ends).tolist(), strict=True):
        warm: dict[SceneShape, Method] = {}
        for batch in itertools.islice(part.data.batches(1, seed=seed), share):
            width, shape, start = batch.scored.shape[1], scene_shape(batch), time.perf_counter()
            if shape not in warm:
                method = part.source.method(batch)
                warm[shape] = method._replace(shared=jax.device_put(method.shared))
                warm[shape].forecast(batch)
                compile_s += time.perf_counter() - start
            times.setdefault(width, []).append(_seconds(warm[shape], batch))
            agents.setdefault(width, []).append(int(batch.observed.valid.any(axis=-1).sum()))
    counts = [count for part in run.parts if (count := parameter_count(part.model)) is not None]
    return {
        **_summary([seconds for bucket in times.values() for seconds in bucket]),
        "by_agents": {f"{min(agents[w])}-{max(agents[w])}": _summary(times[w]) for w in sorted(times)},
        "compile_s": compile_s,
        "parameters": max(counts, default=None),
        "device": jax.local_devices()[0].device_kind,
        "predictor": run.way,
    }


def latency_table(result: Mapping[str, Any]) -> str:
    """What `latency` returned, as text."""
    cells = [["agents", "scenes", "median (ms)", "90th (ms)", "99th (ms)"]] + [
        [name, str(row["scenes"]), *(f"{row[key]:.3f}" for key in _PERCENTILES)]
        for name, row in {"all": result, **result["by_agents"]}.items()
    ]
    parameters = "not given" if result["parameters"] is None else f"{result['parameters']:,}"
    return (
        f"Latency of one scene on {result['device']}\n{text_table(cells)}\n"
        f"compile time, not included: {result['compile_s']:.2f} s; parameters: {parameters}"
    )


def _seconds(method: Method, batch: Batch) -> float:
    start = time.perf_counter()
    inputs = method.inputs(batch)  # for a predictor on the host, this is the forecast itself
    if method.compiled:
        inputs = jax.block_until_ready(jax.device_put(inputs))
        start = time.perf_counter()
        jax.block_until_ready(method.finish(inputs))
    return time.perf_counter() - start


def _summary(seconds: list[float]) -> dict[str, Any]:
    return {"scenes": len(seconds)} | {
        key: 1e3 * float(np.percentile(seconds, q)) for key, q in _PERCENTILES.items()
    }
