"""`evaluate` and `predict`: one pass over prepared data, on every device and host."""

import dataclasses
import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxeval.data.predictions.value import Predictions
from jaxeval.data.scenes import Info, scene_name
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.subsets import Ids
from jaxeval.errors import InputError
from jaxeval.evaluation.feed import planned_batches, read_ahead
from jaxeval.evaluation.folds import check_held_out
from jaxeval.evaluation.forecaster import Apply
from jaxeval.evaluation.models import Model, RowNames
from jaxeval.evaluation.run import Run
from jaxeval.progress import progress_bar
from jaxeval.protocols.tally import Tally
from jaxeval.results.report import Report, ScoredData
from jaxeval.scoring.interface import Scorer, Scores

_SCENES = "scenes"


def evaluate(
    model: Model,
    data: Dataset,
    protocol: object = None,
    *,
    metrics: Sequence[str] = (),
    seed: int = 0,
    batch_size: int | None = None,
    per_agent: bool = False,
    strict: bool = True,
    trained_on: RowNames | None = None,
    first: int | None = None,
    ids: Ids | None = None,
    labels: object = None,
) -> Report:
    """Scores a model on all local devices. Under `jax.distributed`, call it on every host.

    Args:
        model: A `predictor(observed, steps, key)`, a baseline's name or `Predictions`; for leave-one-out,
            a mapping from each row to one of those. A predictor sees one scene at a time, as a batch of
            one. It is compiled and mapped over the scenes if it is pure JAX code, and otherwise called on
            the host. The report says which.
        data: From `prepare` or `load`.
        protocol: A `Protocol` or its name. The default is the data's own.
        metrics: More to compute, such as "kde_nll" and "collision_rate".
        seed: Seeds the predictor's keys.
        batch_size: The most scenes in a host's step, to save memory. It changes no result.
        per_agent: Fill `Report.per_agent`. Every host gets every agent's results.
        strict: Raise, naming the agent, if a forecast is not finite or its probabilities are invalid.
            False makes the errors NaN and counts those agents.
        trained_on: The rows that the model was fitted on, or `()` for none of them. It is scored on no such
            row. One predictor over several folds needs this, here or as its attribute.
        first, ids, labels: Score a subset, and slice by your own labels. See `Dataset.select`.

    >>> import jaxeval
    >>> report = evaluate("constant_velocity", jaxeval.prepare("simulated", frames=60))
    >>> list(report.rows["all"].metrics)
    ['ADE', 'FDE', 'MSE', 'AHE', 'FHE']
    """
    if not data.info.has_future:
        raise InputError(
            f"this {data.info.dataset} data is a test split, with no ground truth: "
            "`jaxeval check` checks a submission for it"
        )
    data = data.select(first=first, ids=ids, labels=labels)
    run = Run(model, data, protocol, metrics=metrics, seed=seed)
    check_held_out(run.models, data.info, trained_on)
    scorer, data = run.scorer, run.data

    devices = jax.local_devices()
    mesh = Mesh(np.array(devices), (_SCENES,)) if len(devices) > 1 else None
    split, whole = (
        NamedSharding(mesh, spec) if mesh else None for spec in (PartitionSpec(_SCENES), PartitionSpec())
    )
    shard = (jax.process_index(), jax.process_count())
    state, kept = jax.device_put(scorer.empty(run.modes), whole), _Kept(data.info)
    with progress_bar("Scoring", len(data) // shard[1]) as advance:
        for part in run.parts:
            name = part.model.source if isinstance(part.model, Predictions) else "the predictor"
            batches = planned_batches(
                part.data, part.source, size=batch_size, devices=len(devices), shard=shard
            )
            placed = None
            for batch in read_ahead(batches):
                method = part.source.method(batch)
                if method is not placed:
                    placed, shared = method, jax.device_put(method.shared, whole)
                arrays = jax.device_put((method.inputs(batch), scorer.inputs(batch)), split)
                state, scores = _step(scorer, method.apply, mesh, per_agent, state, shared, arrays)
                kept.push(name, batch, scores)
                advance(int((batch.index >= 0).sum()))
    kept.flush()

    state, samples, fault_count = _from_all_hosts(jax.device_get(state), kept.samples, kept.fault_count)
    if strict and fault_count:
        fault = kept.first_fault or "another host's forecasts are not finite, or not probabilities"
        raise InputError(f"{fault} ({fault_count:,} agents in all)")
    report, agents = scorer.report(state, samples)
    if agents != data.agent_count:
        raise InputError(f"{agents:,} agents were scored, but {data.path} holds {data.agent_count:,}")
    way = [f"predictor: {run.way}."] if run.way else []
    return dataclasses.replace(
        report,
        fields={**report.fields, **data.signature_fields(reads_context=run.reads_context)},
        notes=[*report.notes, *way, _describe(data.info), *data.info.notes],
        extras={
            **report.extras,
            "data_options": data.info.options,
            **({"predictor": run.way} if run.way else {}),
        },
        per_agent=kept.per_agent_table(report) if per_agent else None,
        data=ScoredData(
            data.info.dataset, data.hash, data.info.obs_len + data.info.pred_len, run.reads_context
        ),
        seed=seed,
    )


def predict(
    predictor: Model,
    data: Dataset,
    protocol: object = None,
    *,
    seed: int = 0,
    trained_on: RowNames | None = None,
    first: int | None = None,
    ids: Ids | None = None,
) -> Predictions:
    """The forecasts that `evaluate` would score, in the files' own coordinates, ready for a writer."""
    data = data.select(first=first, ids=ids)
    run, pieces = Run(predictor, data, protocol, seed=seed), []
    check_held_out(run.models, data.info, trained_on)
    for part in run.parts:
        for batch in read_ahead(planned_batches(part.data, part.source)):
            forecast = part.source.method(batch).forecast(batch)
            wanted = batch.scored
            if run.scorer.needs.neighbours:  # less those that the predictor gave no slot
                wanted = wanted | (batch.tracked & ~np.isinf(forecast.positions[:, :, 0, 0, 0]))
            scene, slot = np.nonzero(wanted)
            piece = {name: a[scene, slot] for name, a in forecast.by_agent().items() if a is not None}
            pieces.append(piece | _identities(batch, scene, slot) | {"origin": batch.origin[scene]})
    if uneven := sorted({name for piece in pieces for name in piece.keys() ^ pieces[0].keys()}):
        raise InputError(f"only some of the forecasts have {uneven[0]}, and one file needs them all alike")
    table = _in_scene_order(pieces)
    del table["scene"]
    table["positions"] = table["positions"] + table.pop("origin")[:, None, None]
    name, stride = (
        getattr(predictor, "__name__", "predictions"),
        data.info.pred_len // table["positions"].shape[2],
    )
    return Predictions(source=name, stride=stride, joint=run.scorer.needs.joint, **table)


def _describe(info: Info) -> str:
    chosen = (f"{name} {info.options[name]}" for name in ("split", "test_scene") if info.options.get(name))
    return f"data: {', '.join([info.dataset, info.version, *chosen])}"


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _step(
    scorer: Scorer,
    apply: Apply,
    mesh: Mesh | None,
    per_agent: bool,
    state: Tally | None,
    shared: object,
    arrays: tuple,
) -> tuple[Tally | None, Scores]:
    """Forecasts, scores and merges in one dispatch."""

    def on_device(shared: object, arrays: tuple) -> Scores:
        scores = scorer.score(apply(shared, arrays[0]), arrays[1])
        additive = jax.lax.psum(scores.additive, _SCENES) if mesh else scores.additive
        return scores._replace(additive=additive, per_agent=scores.per_agent if per_agent else {})

    run: Callable[[object, tuple], Scores] = on_device
    if mesh:
        split, whole = PartitionSpec(_SCENES), PartitionSpec()
        # Unchecked, so that a predictor's scans need not declare what varies across devices.
        specs = Scores(whole, split, split, split)  # type: ignore[arg-type]
        run = jax.shard_map(on_device, mesh=mesh, in_specs=(whole, split), out_specs=specs, check_vma=False)
    scores = run(shared, arrays)
    return None if state is None else state.merge(scores.additive), scores._replace(additive=None)


class _Kept:
    """What outlives each step. It fetches one step behind, so the device is never idle or far ahead."""

    def __init__(self, info: Info) -> None:
        self.samples: list[object] = []
        self.fault_count, self.first_fault = 0, ""
        self._info, self._parts = info, list[dict[str, np.ndarray]]()
        self._pending: tuple[str, Batch, Scores] | None = None

    def push(self, source: str, batch: Batch, scores: Scores) -> None:
        self.flush()
        self._pending = source, batch, scores

    def flush(self) -> None:
        if self._pending is None:
            return
        (source, batch, scores), self._pending = self._pending, None
        scores = jax.device_get(scores)
        if scores.samples is not None:
            self.samples.append(scores.samples)
        self.fault_count += int(np.any(list(scores.faults.values()), axis=0).sum())
        for fault, mask in scores.faults.items():
            if not self.first_fault and mask.any():
                scene, slot = np.argwhere(mask)[0]
                place = scene_name(batch.recording[scene], batch.frame[scene])
                self.first_fault = f"{source}: agent {batch.agent_id[scene, slot]} of {place} {fault}"
        if scores.per_agent:
            scene, slot = np.nonzero(batch.scored)
            part = _identities(batch, scene, slot) | {"row": np.array(self._info.rows)[batch.row[scene]]}
            for name, labels in self._info.slices.items():
                if name in scores.per_agent:
                    raise InputError(f"the labels {name!r} have the name of a metric: rename them")
                part[name] = np.array([*labels, ""])[batch.groups[name][scene, slot]]
            self._parts.append(part | {key: values[scene, slot] for key, values in scores.per_agent.items()})

    def per_agent_table(self, report: Report) -> dict[str, np.ndarray]:
        table = _in_scene_order(self._parts)
        if jax.process_count() > 1:
            table = _in_scene_order(_every_hosts_table(table))
        keys = ["scene", "row", "recording", "frame", "agent_id", *self._info.slices]
        keys += [column.key for column in report.columns]
        keys += [key for key in table if key not in keys and not np.isnan(table[key]).all()]
        return {key: table[key] for key in keys if key in table}


def _identities(batch: Batch, scene: np.ndarray, slot: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "scene": batch.index[scene],
        "recording": batch.recording[scene],
        "frame": batch.frame[scene],
        "agent_id": batch.agent_id[scene, slot],
    }


def _in_scene_order(parts: Sequence[dict[str, np.ndarray]]) -> dict[str, Any]:
    """The parts joined. They are emptied on the way, so that no array is held three times."""
    order = np.argsort(np.concatenate([part["scene"] for part in parts]), kind="stable")
    return {name: np.concatenate([part.pop(name) for part in parts])[order] for name in list(parts[0])}


def _every_hosts_table(table: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """They travel as bytes, since devices hold neither text nor 64-bit ids, and their lengths differ."""
    from jax.experimental.multihost_utils import process_allgather

    packed = io.BytesIO()
    for values in table.values():
        np.save(packed, values, allow_pickle=False)
    own = np.frombuffer(packed.getbuffer(), np.uint8)
    longest = process_allgather(np.uint32(len(own))).max()
    files = map(io.BytesIO, process_allgather(np.pad(own, (0, int(longest) - len(own)))))
    return [{key: np.load(file) for key in table} for file in files]


def _from_all_hosts(
    state: object, samples: list[object], fault_count: int
) -> tuple[object, list[object], int]:
    """Hosts take equal steps of equal shapes, so their results stack. A stacked tally reports its sum."""
    if jax.process_count() == 1:
        return state, samples, fault_count
    from jax.experimental.multihost_utils import process_allgather

    state, stacked, fault_counts = process_allgather((state, samples, np.int32(fault_count)))
    samples = [jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), part) for part in stacked]
    return state, samples, int(fault_counts.sum())
