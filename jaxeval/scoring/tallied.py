"""Scores prepared data by a protocol's rules, into a tally."""

import dataclasses
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeval.data.predictions.value import SAME_PROBABILITY
from jaxeval.data.records import NEIGHBOUR_METRIC
from jaxeval.data.scenes import Info
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.packed import PackedBatch
from jaxeval.errors import InputError
from jaxeval.forecast import Forecast
from jaxeval.metrics.masked import take_along
from jaxeval.protocols import plan
from jaxeval.protocols.measures import compares_agents
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.tally import INVALID_PROBS, LEFT_OUT, NON_FINITE, Tally
from jaxeval.results.report import ALL, AVERAGE, Report, Row
from jaxeval.scoring.interface import Needs, Scores, Tree

_ROW = "row"
_NO_POLYGONS = (
    "off_road needs drivable polygons, and this data has none. Only av2 and nuscenes have them: "
    "prepare their raw files with --maps (maps=True), or leave the metric out"
)
_NO_COL_I = (
    "Col-I has no value, as it is -1 in the official evaluator, because some neighbours have no forecast. "
    "`jaxeval check` names the first."
)


@dataclasses.dataclass(frozen=True)
class ProtocolScorer:
    """A protocol, with the data's table rows and labels as its slices."""

    protocol: Protocol
    steps: int
    rows: tuple[str, ...]
    average: tuple[str, ...]

    @classmethod
    def of(cls, chosen: Protocol, info: Info) -> "ProtocolScorer":
        if unknown := [name for name, _ in chosen.slices if name not in info.slices]:
            raise InputError(f"the {info.dataset} data has no labels for the slicing {unknown[0]!r}")
        slices = {**({_ROW: info.rows} if len(info.rows) > 1 else {}), **info.slices}
        chosen = chosen.replace(dt=info.dt, unit=info.unit, slices=slices, by_step=True)
        scorer = cls(chosen, info.pred_len, info.rows, info.average)
        default_threshold = chosen.collision_threshold_m == Protocol.collision_threshold_m
        if info.unit != "m" and default_threshold and compares_agents(chosen):
            raise InputError(f"the data is in {info.unit}: set collision_threshold_m in that unit")
        return scorer

    @property
    def needs(self) -> Needs:
        joint, neighbours = self.protocol.joint, NEIGHBOUR_METRIC in self.protocol.metrics
        return Needs(
            multi_agent=joint,
            joint=joint,
            context=neighbours,
            neighbours=neighbours,
            maps=self.protocol.reads_map,
            packs=not (joint or neighbours or compares_agents(self.protocol) or self.protocol.reads_map),
        )

    def inputs(self, batch: Batch | PackedBatch) -> dict[str, Tree]:
        inputs: dict[str, Tree] = {
            "target": batch.target,
            "valid": batch.valid,
            "last_position": np.ascontiguousarray(batch.last_position),
            "target_headings": batch.target_heading,
        }
        if isinstance(batch, PackedBatch):
            row, inputs["scene"] = batch.row[batch.scene], batch.scene
        else:
            row = np.repeat(batch.row[:, None], batch.scored.shape[1], axis=1)
            if self.needs.context:
                inputs |= {"target_valid": batch.target_valid, "tracked": batch.tracked}
            if self.needs.maps:
                if batch.drivable is None:
                    raise InputError(_NO_POLYGONS)
                inputs["drivable"] = batch.drivable
        labels = {_ROW: row, **batch.groups}
        return inputs | {"groups": {name: labels[name] for name, _ in self.protocol.slices}}

    def empty(self, modes: int) -> Tally:
        return self.protocol.empty(modes=modes, steps=self.steps)

    def score(self, forecast: Forecast, inputs: dict[str, Tree]) -> Scores:
        arrays = {**inputs, **forecast.by_agent()}
        pred, groups = arrays.pop("positions"), arrays.pop("groups")
        if self.needs.context:
            scored = inputs["valid"].any(axis=-1)
            pred, arrays["mode_valid"] = _with_neighbours(forecast, arrays.pop("tracked"), scored)
        for name in ("probs", "mode_valid") if self.protocol.joint else ():
            arrays[name] = _per_world(arrays[name], inputs["valid"].any(axis=-1))
        measured = self.protocol.measure(pred, **arrays)
        per_agent = {}
        for key, metric in measured.metrics.items():
            value = jnp.where(metric.valid, metric.value, jnp.nan)
            is_by_scene = value.ndim < measured.scored.ndim
            per_agent[key] = jnp.broadcast_to(value[:, None] if is_by_scene else value, measured.scored.shape)
        shared = " and be the same for all of a scene's agents" if self.protocol.joint else ""
        faults = {
            "has a forecast that is not finite": measured.counters[NON_FINITE],
            f"has invalid probabilities: {self.protocol.probability_rule}{shared}": measured.counters[
                INVALID_PROBS
            ],
        }
        if forecast.scales is not None:
            unsound = ~(forecast.scales >= 0).all(axis=-1) & inputs["valid"][..., None, :]
            if forecast.mode_valid is not None:
                unsound &= forecast.mode_valid.astype(bool)[..., None]
            fault = "has scales that are negative or NaN: give standard deviations, not their logarithms"
            faults[fault] = unsound.any(axis=(-2, -1))
        layout = plan.layout(self.protocol, *pred.shape[-3:-1])
        return Scores(Tally.of(layout, measured, groups), None, faults, per_agent)

    def report(self, additive: Tally, samples: Sequence[None]) -> tuple[Report, int]:
        report = additive.report()
        slices = dict(report.rows)
        everything = slices.pop(ALL)
        # Rows that are not averaged are parts of one whole, and so its slices.
        are_parts = len(self.rows) > 1 and not self.average
        rows = {ALL: everything} if are_parts else {}
        for name in self.rows:
            row = slices.pop(f"{_ROW}/{name}", everything)
            if row.agents or row.counters.get(LEFT_OUT):  # a subset may have none of a row's scenes
                rows[name] = row if are_parts else dataclasses.replace(row, members=None)
            if name in self.average[-1:] and len(averaged := [n for n in self.average if n in rows]) > 1:
                rows[AVERAGE] = Row.average([rows[part] for part in averaged], averaged)
        notes = [f"{AVERAGE}: the plain mean of {', '.join(averaged)}."] if AVERAGE in rows else []
        fields, seen = (
            plan.signature_fields(self.protocol),
            everything.agents + everything.counters.get(LEFT_OUT, 0),
        )
        rows |= slices
        if withheld := _withheld_keys(everything):
            rows = {name: _without_values(row, withheld) for name, row in rows.items()}
            notes.append(_NO_COL_I)
        return dataclasses.replace(report, fields=fields, rows=rows, notes=notes), seen


def _with_neighbours(forecast: Forecast, tracked: Array, scored: Array) -> tuple[Array, Array]:
    """The positions and the mask of modes, in which each neighbour has a first mode.

    As in TrajNet++'s baselines, a neighbour needs a forecast if it is `tracked`. One that needs none and has
    none is NaN, for absent, and one that was left out is infinite.
    """
    positions, mode_valid = forecast.positions, forecast.mode_valid
    if mode_valid is None:
        mode_valid = jnp.broadcast_to(tracked[..., None], positions.shape[:3])
    mode_valid = mode_valid.astype(bool)
    filled = (~scored & ~mode_valid[..., 0])[..., None] & (jnp.arange(positions.shape[2]) == 0)[None, None]
    filler = jnp.where(tracked, jnp.inf, jnp.nan)[..., None, None, None]
    return jnp.where(filled[..., None, None], filler, positions), mode_valid | filled


def _withheld_keys(everything: Row) -> list[str]:
    """Col-I at each horizon, if it is NaN though the primary's forecasts gave Col-II a value."""
    metrics = everything.metrics
    if math.isnan(metrics.get("Col-I", 0)) and not math.isnan(metrics["Col-II"]):
        return [key for key in metrics if key.partition("@")[0] == "Col-I"]
    return []


def _without_values(row: Row, keys: Sequence[str]) -> Row:
    metrics, counts = (
        {**row.metrics, **dict.fromkeys(keys, math.nan)},
        {**row.counts, **dict.fromkeys(keys, 0)},
    )
    return dataclasses.replace(row, metrics=metrics, counts=counts)


def _per_world(per_agent: Array | None, scored: Array) -> Array | None:
    """`[S, K]` from `[S, A, K]`. Probabilities on which a scene's agents differ are NaN."""
    if per_agent is None:
        return None
    if per_agent.dtype == bool:
        return (per_agent | ~scored[..., None]).all(axis=1)
    first = take_along(per_agent, scored.argmax(axis=1), 1)
    agree = (jnp.abs(per_agent - first[:, None]) <= SAME_PROBABILITY) | ~scored[..., None]
    return jnp.where(agree.all(axis=1), first, jnp.nan)
