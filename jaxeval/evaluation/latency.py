"""The cost of a model: how long it takes to forecast one scene."""

import functools
import itertools
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxeval.data.store.dataset import Dataset
from jaxeval.evaluation.forecaster import forecaster, parameter_count, resolve
from jaxeval.results.report import text_table

_PERCENTILES = {"median_ms": 50, "p90_ms": 90, "p99_ms": 99}


def latency(predictor: Any, data: Dataset, *, max_scenes: int = 500, seed: int = 0) -> dict[str, Any]:
    """Times a seeded sample of scenes one at a time, from inputs on the device to a finished forecast.

    Returns:
        `scenes`, `median_ms`, `p90_ms` and `p99_ms`; the same `by_agents`, for each bucket's range of
        agent counts; `compile_s`, the first call of each shape, which the times leave out; `parameters`,
        or None if the predictor gives no count; and `device`.
    """
    predictor, data = resolve(predictor), data.select(context=True)
    source = forecaster(predictor, data, seed=seed)
    apply, shared = jax.jit(source.apply), jax.device_put(source.shared)
    compile_s, times, agents = 0.0, dict[int, list[float]](), dict[int, list[int]]()
    for batch in itertools.islice(data.batches(1, seed=seed), max_scenes):
        call: Any = functools.partial(source.inputs, batch)
        if source.traced:
            call = functools.partial(apply, shared, jax.block_until_ready(jax.device_put(call())))
        width = batch.scored.shape[1]
        if width not in times:
            compile_s += _seconds(call)
        times.setdefault(width, []).append(_seconds(call))
        agents.setdefault(width, []).append(int(batch.observed.valid.any(axis=-1).sum()))
    return {
        **_summary([seconds for bucket in times.values() for seconds in bucket]),
        "by_agents": {f"{min(agents[w])}-{max(agents[w])}": _summary(times[w]) for w in sorted(times)},
        "compile_s": compile_s,
        "parameters": parameter_count(predictor),
        "device": jax.local_devices()[0].device_kind,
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


def _seconds(call: Any) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def _summary(seconds: list[float]) -> dict[str, Any]:
    return {"scenes": len(seconds)} | {
        key: 1e3 * float(np.percentile(seconds, q)) for key, q in _PERCENTILES.items()
    }
