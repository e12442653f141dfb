"""Warm `evaluate` and `predict`, beside a NumPy script whose windows are flat arrays in memory."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxeval
from benchmarks.argoverse import files as av2_files
from benchmarks.harness import Case, Settings
from benchmarks.waymo import maps as waymo_files
from jaxeval.data.catalogue import prepare_source
from jaxeval.data.readers import eth_ucy, simulated
from jaxeval.data.scenes import Source
from jaxeval.evaluation.models import OneModel

FLAT, NORM, BASELINE = "flat NumPy", "flat NumPy with linalg.norm", "the baseline's evaluate"
_ONE_MODE_KEYS = ("ADE", "FDE", "MSE", "AHE", "FHE")
Job = Callable[[], object]
_SCENARIOS = {"small": 32, "validation": 2_000, "tenfold": 20_000}


class Windows(NamedTuple):
    """Every scored agent, in the order of `predict`'s rows and in the files' coordinates."""

    past: np.ndarray
    future: np.ndarray
    row: np.ndarray
    dt: float

    @classmethod
    def of(cls, data: jaxeval.Dataset) -> "Windows":
        agents = data.packed(np.arange(len(data)))
        origin = agents.origin[agents.scene, None]
        past, future = agents.by_agent("position") + origin, agents.target + origin
        return cls(past, future, agents.row[agents.scene], data.info.dt)

    def table(self, **values: np.ndarray) -> dict[str, float]:
        """The plain mean of the rows' means. NaN stands for no value."""
        rows = [self.row == row for row in np.unique(self.row)]
        return {
            key: float(np.mean([np.nanmean(value[row]) for row in rows])) for key, value in values.items()
        }


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        yield from _pedestrians(size, settings, {})
        yield from _pedestrians(size, settings, {"obs_len": 5, "pred_len": 17})
        yield from _driving(size, settings)


def _pedestrians(size: str, settings: Settings, lengths: dict[str, int]) -> Iterator[Case]:
    data = _crowd(size, settings, lengths)
    windows, steps = Windows.of(data), f"{data.info.obs_len} + {data.info.pred_len} steps"

    def case(job: str, ours: Job, peers: dict[str, Job], targets: dict[str, float]) -> Case:
        name = f"{job}: {data.info.dataset}, {data.agent_count:,} agents, {steps}"
        has_targets = size == "validation" and not lengths
        return Case(name, size, "eager", ours, peers, targets if has_targets else {}, tolerance=2e-3)

    flat: dict[str, Job] = {FLAT: lambda: _constant_velocity_script(windows)}
    baseline = _scorer("constant_velocity", data, *_ONE_MODE_KEYS)
    yield case("evaluate constant velocity", baseline, flat, {FLAT: 2})

    modes = jaxeval.predict("sampled_constant_velocity", data)
    yield case(
        "evaluate 20 modes from Predictions",
        _scorer(modes, data, "minADE_20", "minFDE_20"),
        {
            FLAT: lambda: _minima_script(windows, modes.positions),
            NORM: lambda: _minima_script(windows, modes.positions, distances=_norms),
        },
        {FLAT: 4, NORM: 4},
    )
    if lengths:
        return
    plain = _scorer(_plain_function, data, *_ONE_MODE_KEYS)
    yield case(
        "evaluate a plain JAX function again", plain, {**flat, BASELINE: baseline}, {BASELINE: 1 / 1.5}
    )
    social = _scorer(_social_function, data, *_ONE_MODE_KEYS)
    yield case("evaluate a JAX function that reads its neighbours", social, {**flat, BASELINE: baseline}, {})
    if size != "tenfold":
        yield case("evaluate a NumPy function", _scorer(_numpy_function, data, *_ONE_MODE_KEYS), flat, {})
    yield case(
        "predict constant velocity",
        lambda: jaxeval.predict("constant_velocity", data).positions[:, 0],
        {FLAT: lambda: _straight_on(windows.past, data.info.pred_len)},
        {},
    )


def _driving(size: str, settings: Settings) -> Iterator[Case]:
    count = _SCENARIOS[size]
    split, submission = av2_files.generate(settings.scratch / f"av2_{count}", count)
    data = jaxeval.prepare("av2", split)
    windows, modes = Windows.of(data), jaxeval.read_predictions(submission, data)
    straight = functools.partial(_straight_on, windows.past, data.info.pred_len)
    scripts: dict[str, tuple[OneModel | str, Callable[[], object]]] = {
        "constant velocity": ("constant_velocity", lambda: _minima_script(windows, straight()[:, None], 6)),
        "a plain JAX function": (_plain_function, lambda: _minima_script(windows, straight()[:, None], 6)),
        "a submission": (modes, lambda: _minima_script(windows, modes.positions)),
    }
    for job, (model, script) in scripts.items():
        ours = _scorer(model, data, "minADE_6", "minFDE_6")
        yield Case(
            f"evaluate {job}: av2, {count:,} scenarios", size, "eager", ours, {FLAT: script}, tolerance=2e-3
        )

    count //= 4
    data = jaxeval.prepare("waymo", waymo_files.generate(settings.scratch / f"waymo_maps_{count}", count))
    models: dict[str, OneModel | str] = {
        "constant velocity": "constant_velocity",
        "a plain JAX function": _plain_function,
        "Predictions": jaxeval.predict("constant_velocity", data),
    }
    for job, model in models.items():
        yield Case(
            f"evaluate {job}: waymo, {count:,} scenarios", size, "eager", _scorer(model, data, "min_ade"), {}
        )


def _crowd(size: str, settings: Settings, lengths: dict[str, int]) -> jaxeval.Dataset:
    """ETH/UCY, or ten copies of it. Without real data, a simulated crowd with as many agents."""
    if size == "small" or settings.data is None:
        frames = {"small": 60, "validation": 2_900, "tenfold": 29_000}[size]
        return prepare_source(simulated.read(None, frames=frames, **lengths))  # type: ignore[arg-type]
    source = eth_ucy.read(settings.data / "eth_ucy", **lengths)  # type: ignore[arg-type]
    copies = (
        dataclasses.replace(chunk, recording=np.strings.add(chunk.recording, f" {copy}"))
        for chunk in source.chunks
        for copy in range(10 if size == "tenfold" else 1)
    )
    return prepare_source(Source(source.info, copies))


def _scorer(model: OneModel | str, data: jaxeval.Dataset, *keys: str) -> Callable[[], dict[str, float]]:
    def score() -> dict[str, float]:
        report = jaxeval.evaluate(model, data, trained_on=())
        return {key: report.rows[report.main_row].metrics[key] for key in keys}

    return score


def _plain_function(observed: jaxeval.Observed, steps: int, key: jax.Array) -> jax.Array:
    last = observed.position[:, :, -1:]
    return last + (last - observed.position[:, :, -2:-1]) * jnp.arange(1, steps + 1)[:, None]


def _social_function(observed: jaxeval.Observed, steps: int, key: jax.Array) -> jax.Array:
    """The same forecasts, from a trace that mixes the agents, so that it has to see padded scenes."""
    return _plain_function(observed, steps, key) + 0 * observed.position.mean()


def _numpy_function(observed: jaxeval.Observed, steps: int, key: jax.Array) -> np.ndarray:
    return _straight_on(np.asarray(observed.position), steps)


def _straight_on(past: np.ndarray, steps: int) -> np.ndarray:
    last = past[..., -1:, :]
    return last + (last - past[..., -2:-1, :]) * np.arange(1, steps + 1, dtype=past.dtype)[:, None]


def _distances(pred: np.ndarray, future: np.ndarray) -> np.ndarray:
    squares = np.square(pred - future)
    return np.sqrt(squares[..., 0] + squares[..., 1])


def _norms(pred: np.ndarray, future: np.ndarray) -> np.ndarray:
    """The obvious form, which is slower than `_distances`."""
    return np.linalg.norm(pred - future, axis=-1)


def _constant_velocity_script(windows: Windows) -> dict[str, float]:
    pred, last = _straight_on(windows.past, windows.future.shape[1]), windows.past[:, -1:]
    distance = _distances(pred, windows.future)
    ours, true = (np.diff(path, axis=1, prepend=last) for path in (pred, windows.future))
    turn = np.arctan2(ours[..., 1], ours[..., 0]) - np.arctan2(true[..., 1], true[..., 0])
    angle = np.where(
        (ours[..., 0] == 0) & (ours[..., 1] == 0), 90, np.abs((np.degrees(turn) + 180) % 360 - 180)
    )
    has_heading = np.hypot(true[..., 0], true[..., 1]) >= jaxeval.MIN_SPEED * windows.dt
    count, final = has_heading.sum(axis=1), distance.shape[1] - 1 - has_heading[:, ::-1].argmax(axis=1)
    return windows.table(
        ADE=distance.mean(axis=1),
        FDE=distance[:, -1],
        MSE=np.square(distance).mean(axis=1),
        AHE=np.where(count > 0, (angle * has_heading).sum(axis=1) / np.maximum(count, 1), np.nan),
        FHE=np.where(count > 0, angle[np.arange(len(angle)), final], np.nan),
    )


def _minima_script(
    windows: Windows,
    modes: np.ndarray,
    k: int | None = None,
    distances: Callable[[np.ndarray, np.ndarray], np.ndarray] = _distances,
) -> dict[str, float]:
    distance, k = distances(modes, windows.future[:, None]), k or modes.shape[1]
    minima = {f"minADE_{k}": distance.mean(axis=2).min(axis=1), f"minFDE_{k}": distance[..., -1].min(axis=1)}
    return windows.table(**minima)
