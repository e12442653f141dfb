"""`evaluate` and `predict`: one pass over prepared data, on every device and host."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxeval.data.predictions.value import Predictions
from jaxeval.data.scenes import Info
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.subsets import Ids
from jaxeval.errors import InputError
from jaxeval.evaluation.feed import planned_batches, read_ahead
from jaxeval.evaluation.folds import check_held_out
from jaxeval.evaluation.forecaster import sending
from jaxeval.evaluation.kept import AnyBatch, Kept, from_all_hosts, identities, in_scene_order, scene_of
from jaxeval.evaluation.models import Model, RowNames
from jaxeval.evaluation.run import Part, Run
from jaxeval.evaluation.steps import packed_batches, packed_size, packed_steps, packs, padded_steps
from jaxeval.forecast import Forecast
from jaxeval.progress import progress_bar
from jaxeval.protocols.tally import Tally
from jaxeval.results.report import Report, ScoredData
from jaxeval.scoring.interface import Needs, Scorer, Scores, Tree

_SCENES = "scenes"


def evaluate(
    model: Model,
    data: Dataset,
    protocol: object = None,
    *,
    metrics: Sequence[str] | str = (),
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
        metrics: More metrics to compute, such as "kde_nll" and "collision_rate".
        seed: Seeds the predictor's keys.
        batch_size: The most scenes in a host's step, to save memory. It changes no result.
        per_agent: Whether to fill `Report.per_agent`, which intervals and most pictures need. Every host gets
            every agent's results.
        strict: Raise, naming the agent, if a forecast is not finite or its probabilities are invalid.
            False makes the errors NaN and counts those agents.
        trained_on: The rows that the model was fitted on, or `()` for none of them. It is scored on no such
            row. One predictor over several folds needs this, here or as its attribute.
        first: Score only this many scenes, from the start.
        ids: Score only the scenes of these recordings or scenarios.
        labels: Your own labels, each of which gets a row of results. See `Dataset.select`.

    Examples:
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
    state, kept = jax.device_put(scorer.empty(run.modes), whole), Kept(data.info)
    with progress_bar("Scoring", len(data) // shard[1]) as advance:
        for part in run.parts:
            name = part.model.source if isinstance(part.model, Predictions) else "the predictor"
            steps = (
                packed_steps(part, scorer, run.data.agent_count, batch_size)
                if packs(part, scorer)
                else padded_steps(part, scorer, batch_size, devices=len(devices), shard=shard)
            )
            placed = None
            for batch, method, arrays in steps:
                if method is not placed:
                    placed, on_device = method, method._replace(shared=jax.device_put(method.shared, whole))
                inputs, truth = jax.device_put(arrays, split) if mesh else arrays
                forecast = on_device.finish(inputs, mesh)
                with sending():
                    state, scores = _score(scorer, mesh, per_agent, state, forecast, truth)
                kept.push(name, batch, scores)
                advance(int((batch.index >= 0).sum()))
    kept.flush()

    state, samples, fault_count = from_all_hosts(jax.device_get(state), kept.samples, kept.fault_count)
    if strict and fault_count:
        fault = kept.first_fault or "another host's forecasts are not finite, or not probabilities"
        raise InputError(f"{fault} ({fault_count:,} agents in all)")
    report, agents = scorer.report(state, samples)
    if agents != data.agent_count:
        raise InputError(f"{agents:,} agents were scored, but {data.path} holds {data.agent_count:,}")
    way = [f"predictor: {run.way}."] if run.way else []
    return dataclasses.replace(
        report,
        fields={**report.fields, **run.signature_fields},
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
    """Runs a predictor, and returns the forecasts that `evaluate` would score.

    They are in the files' own coordinates, ready for `write_predictions` or a submission's writer. The
    arguments are those of `evaluate`, and the data may be a test split.
    """
    data = data.select(first=first, ids=ids)
    run, pieces = Run(predictor, data, protocol, seed=seed), []
    check_held_out(run.models, data.info, trained_on)
    for part in run.parts:
        for batch, wanted, forecast in _forecasts(part, run.scorer.needs):
            given = {name: array for name, array in forecast.by_agent().items() if array is not None}
            piece = {name: array[wanted] for name, array in given.items()} | identities(batch, wanted)
            pieces.append(piece | {"origin": batch.origin[scene_of(batch, wanted)]})
    if uneven := sorted({name for piece in pieces for name in piece.keys() ^ pieces[0].keys()}):
        raise InputError(f"only some of the forecasts have {uneven[0]}, and one file needs them all alike")
    table = in_scene_order(pieces)
    del table["scene"]
    # As complex numbers, the points widen and add as single items, several times faster.
    points = table["positions"].astype(np.result_type(table["positions"], np.float32), copy=False)
    points = points.view(np.result_type(points, np.complex64))
    table["positions"] = (points + table.pop("origin").view(np.complex128)[:, None, None]).view(np.float64)
    name, stride = (
        getattr(predictor, "__name__", "predictions"),
        data.info.pred_len // table["positions"].shape[2],
    )
    return Predictions(source=name, stride=stride, joint=run.scorer.needs.joint, **table)  # type: ignore[arg-type]


def _forecasts(part: Part, needs: Needs) -> Iterator[tuple[AnyBatch, np.ndarray, Forecast]]:
    """Each batch with its forecast, and a mask of the agents that belong in a file."""
    if (method := part.source.packed) is not None and not needs.neighbours:
        for packed in packed_batches(part, packed_size(part, part.data.agent_count)):
            yield packed, packed.scored, method.forecast(packed)
        return
    for batch in read_ahead(planned_batches(part.data.select(future=needs.neighbours), part.source)):
        forecast, wanted = part.source.method(batch).forecast(batch), batch.scored
        if needs.neighbours:  # less those that the predictor gave no slot
            wanted = wanted | (batch.tracked & ~np.isinf(forecast.positions[:, :, 0, 0, 0]))
        yield batch, wanted, forecast


def _describe(info: Info) -> str:
    chosen = (f"{name} {info.options[name]}" for name in ("split", "test_scene") if info.options.get(name))
    return f"data: {', '.join([info.dataset, info.version, *chosen])}"


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _score(
    scorer: Scorer, mesh: Mesh | None, per_agent: bool, state: Tally | None, forecast: Forecast, truth: Tree
) -> tuple[Tally | None, Scores]:
    """Scores and merges. It is compiled apart from the model, so a change to one spares the other."""

    def on_device(forecast: Forecast, truth: Tree) -> Scores:
        scores = scorer.score(forecast, truth)
        additive = jax.lax.psum(scores.additive, _SCENES) if mesh else scores.additive
        return scores._replace(additive=additive, per_agent=scores.per_agent if per_agent else {})

    run: Callable[[Forecast, Tree], Scores] = on_device
    if mesh:
        split, whole = PartitionSpec(_SCENES), PartitionSpec()
        specs = Scores(whole, split, split, split)  # type: ignore[arg-type]
        # Unchecked, so that a scorer's loops need not declare what varies across devices.
        run = jax.shard_map(on_device, mesh=mesh, in_specs=split, out_specs=specs, check_vma=False)
    scores = run(forecast, truth)
    return None if state is None else state.merge(scores.additive), scores._replace(additive=None)
