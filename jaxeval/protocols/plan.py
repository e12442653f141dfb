"""From rules and shapes to a tally's columns, and from arrays to the values in them."""

import dataclasses
import functools
import hashlib
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxeval.data.predictions.value import SAME_PROBABILITY
from jaxeval.errors import InputError
from jaxeval.limits import MAX_MODES, MAX_STEPS, check_limit
from jaxeval.metrics.distance import widen
from jaxeval.metrics.masked import Masked
from jaxeval.metrics.precision import too_coarse
from jaxeval.protocols.effects import check_effects
from jaxeval.protocols.measures import MEASURES, Measure, filled_in, phrases
from jaxeval.protocols.rules import Rules, presets
from jaxeval.protocols.scenes import Packed
from jaxeval.protocols.selection import Errors, Inputs, Top
from jaxeval.protocols.tally import (
    COARSE,
    CROWDED,
    INVALID_PROBS,
    INVALID_SCALES,
    LEFT_OUT,
    MISNUMBERED,
    NON_FINITE,
    OWN_WORLDS,
    Measurements,
    TallyLayout,
)
from jaxeval.results.report import Column

_SEARCH_PAIRS = ("actor_collisions", "collision_rate")
_UNSIGNED = ("name", "slices", "by_step", "asked_for")  # they change no number
_READ_SCALES = ("gaussian_nll", "laplace_nll")


class _Task(NamedTuple):
    measure: Measure
    horizon: int
    k: int
    columns: tuple[Column, ...]
    counter: str | None


def signature_fields(rules: Rules) -> dict[str, str]:
    """The name with each departure from its preset spelled out, and a hash of all the rules."""
    preset = presets(rules.name).get(rules.name) or Rules(rules.name, rules.metrics)
    signed = {f.name: getattr(rules, f.name) for f in dataclasses.fields(rules) if f.name not in _UNSIGNED}
    changes = []
    for name, value in signed.items():
        if value == getattr(preset, name):
            continue
        if name == "metrics" and value[: len(preset.metrics)] == preset.metrics:
            changes += [f"+{metric}" for metric in value[len(preset.metrics) :]]
        else:
            changes.append(f"{name}={'/'.join(map(str, value)) if isinstance(value, tuple) else value}")
    # Only what differs from the defaults, so that a new field leaves saved tallies' signatures as they are.
    defaults = {field.name: field.default for field in dataclasses.fields(rules)}
    stated = sorted((name, value) for name, value in signed.items() if value != defaults[name])
    return {
        "protocol": f"{rules.name}({','.join(changes)})" if changes else rules.name,
        "rules": hashlib.sha256(repr(stated).encode()).hexdigest()[:8],
    }


@functools.lru_cache(maxsize=256)
def _tasks(rules: Rules, modes: int, steps: int) -> tuple[_Task, ...]:
    if modes < 1 or steps < 1:
        raise InputError(f"modes and steps must be at least 1, not {modes} and {steps}")
    check_limit(modes, MAX_MODES, "modes")
    check_limit(steps, MAX_STEPS, "steps")
    if max(rules.horizons, default=0) > steps:
        raise InputError(f"a horizon of {max(rules.horizons)} steps is beyond the {steps} predicted")
    depths, tasks = rules.depths(modes), []
    for horizon, suffix in [(steps, ""), *((n, f"@{n}") for n in rules.horizons)]:
        for k in depths:
            words = phrases(rules) | {"k": str(k), "modes": _name_modes(k, modes)}
            words["closest"] = "the best-FDE mode" if modes > 1 else "the forecast"
            for measure in (MEASURES[name] for name in rules.metrics):
                is_due = "{k}" in measure.metrics[0].key or k == max(depths)
                if not is_due or not measure.applies(rules, k, modes) or (measure.at_steps and suffix):
                    continue
                wordings = (
                    [words | {"time": f"{n * rules.dt:.4g}"} for n in rules.marked_steps(steps)]
                    if measure.at_steps
                    else [words]
                )
                columns = tuple(
                    filled_in(m, own, k, horizon if suffix else None)
                    for m in measure.metrics
                    for own in wordings
                )
                tasks.append(
                    _Task(measure, horizon, k, columns, measure.counter and measure.counter + suffix)
                )
    if not tasks:
        raise InputError(f"none of the metrics {', '.join(rules.metrics)} applies to {modes} modes")
    return tuple(tasks)


def _shown(rules: Rules, task: _Task, modes: int) -> list[Column]:
    """Marks the headline columns: the usual metrics, except for the top mode alone, and those added."""
    preset = presets(rules.name).get(rules.name)
    is_added = preset is not None and all(MEASURES[name] is not task.measure for name in preset.metrics)
    is_aside = task.k == 1 and max(rules.depths(modes)) > 1
    return [
        dataclasses.replace(c, counter=task.counter, is_headline=(c.is_headline or is_added) and not is_aside)
        for c in task.columns
    ]


def _name_modes(k: int, modes: int) -> str:
    if k >= modes:
        return f"the {modes} modes" if modes > 1 else "the one mode"
    return f"the top {k} of {modes} modes"


@functools.lru_cache(maxsize=256)
def layout(rules: Rules, modes: int, steps: int) -> TallyLayout:
    tasks = _tasks(rules, modes, steps)
    return TallyLayout(
        fields=tuple((signature_fields(rules) | {"steps": str(steps)}).items()),
        modes=modes,
        dt=rules.dt,
        columns=tuple(
            {column.key: column for task in tasks for column in _shown(rules, task, modes)}.values()
        ),
        curve_steps=steps if rules.by_step else 0,
        counters=(
            NON_FINITE,
            INVALID_PROBS,
            *([LEFT_OUT] if rules.final_step == "required" else []),
            *(task.counter for task in tasks if task.counter),
            COARSE,
            *([INVALID_SCALES] if set(rules.metrics) & set(_READ_SCALES) else []),
            MISNUMBERED,
            *([CROWDED] if set(rules.metrics) & set(_SEARCH_PAIRS) else []),
            *([OWN_WORLDS] if rules.joint else []),
        ),
        optional=tuple(
            (c.key, task.counter or "") for task in tasks if task.measure.needs for c in task.columns
        ),
        slices=rules.slices,
    )


def apply_rules(rules: Rules, inputs: Inputs) -> Measurements:
    import chex  # not at the top, since importing it defines absl flags

    check_effects(rules, inputs)
    modes, steps = inputs.pred.shape[-3:-1]
    unranked = not rules.top_k and any(MEASURES[name].samples for name in rules.metrics)
    if not rules.top_k and modes > (rules.max_modes or modes) and inputs.probs is None and not unranked:
        raise InputError(
            f"{modes} modes came with no probabilities, and protocol {rules.name} allows {rules.max_modes}: "
            "give fewer, rank them, or raise max_modes"
        )
    inputs, faults = _with_shared_worlds(rules, inputs)
    whole = Errors(rules, inputs)
    errors = {n: Errors(rules, inputs.first(n), whole) for n in rules.horizons} | {steps: whole}
    tops = {(n, k): Top(errors[n], k, unranked) for n in errors for k in rules.depths(modes)}

    # An agent that a shorter horizon scores is counted even if the full horizon leaves it out.
    scored = functools.reduce(jnp.logical_or, (each.scored for each in errors.values()))
    metrics: dict[str, Masked] = {}
    counters = {NON_FINITE: whole.scored & whole.non_finite, INVALID_PROBS: whole.invalid_probs}
    for task in _tasks(rules, modes, steps):
        if task.measure.needs and getattr(inputs, task.measure.needs) is None:
            nothing = Masked(jnp.zeros(scored.shape), jnp.zeros_like(scored))
            results: tuple[Masked | Array, ...] = (nothing,) * len(task.columns)
            results += (nothing.valid,) if task.counter else ()
        else:
            results = task.measure.compute(tops[task.horizon, task.k])
        chex.assert_equal(len(results), len(task.columns) + (1 if task.counter else 0))
        for column, result in zip(task.columns, results, strict=False):
            assert isinstance(result, Masked)
            if column.over == "scenes":
                result = inputs.scenes.reported(result, scored)
            shape = (
                scored.shape
                if column.over == "agents" or isinstance(inputs.scenes, Packed)
                else scored.shape[:-1]
            )
            chex.assert_shape([result.value, result.valid], shape, custom_message=column.key)
            chex.assert_type([result.value, result.valid], [float, bool], custom_message=column.key)
            metrics[column.key] = result
        if task.counter:
            count = results[-1]
            assert isinstance(count, Array)
            chex.assert_shape(count, scored.shape, custom_message=task.counter)
            counters[task.counter] = jnp.where(errors[task.horizon].scored, count, 0)
    by_step = tops[steps, max(rules.depths(modes))].by_step if rules.by_step else None
    if rules.final_step == "required":
        counters[LEFT_OUT] = (whole.paths.steps > 0) & ~scored
    counters[COARSE] = scored & whole.coarse
    if keys := [MEASURES[name].metrics[0].key for name in _READ_SCALES if name in rules.metrics]:
        # Only its scales can spoil a sound agent's likelihood, so they need no pass of their own.
        spoiled = jnp.isnan(metrics[keys[0]].value) & ~whole.broken
        far = too_coarse(inputs.pred, inputs.target, inputs.valid)
        counters[COARSE] |= spoiled & far
        counters[INVALID_SCALES] = spoiled & ~far
    if isinstance(inputs.scenes, Packed):
        faults |= {MISNUMBERED: inputs.scenes.misnumbered, CROWDED: inputs.scenes.crowded(scored)}
    nobody = jnp.zeros_like(scored)
    counters = {name: (counters | faults).get(name, nobody) for name in layout(rules, modes, steps).counters}
    return Measurements(scored, metrics, counters, by_step, inputs.scenes)


def _with_shared_worlds(rules: Rules, inputs: Inputs) -> tuple[Inputs, dict[str, Array]]:
    """Gives a scene's agents the same `probs` and `mode_valid`, and finds the packed ones that had others."""
    if not rules.joint:
        return inputs, {}
    own = {
        name: getattr(inputs, name) for name in ("probs", "mode_valid") if getattr(inputs, name) is not None
    }
    if not isinstance(inputs.scenes, Packed):
        return inputs._replace(**{name: array[..., None, :] for name, array in own.items()}), {}
    scored = inputs.valid.any(axis=-1)
    shared = inputs.with_arrays({name: inputs.scenes.first(array, scored) for name, array in own.items()})
    differs = jnp.zeros(inputs.pred.shape[:2], bool)
    if inputs.probs is not None and shared.probs is not None:
        mine, first = widen(inputs.probs), widen(shared.probs)
        differs = (jnp.abs(mine - first) > SAME_PROBABILITY) | (jnp.isnan(mine) != jnp.isnan(first))
    if inputs.mode_valid is not None:
        differs = (differs & inputs.mode_valid) | (inputs.mode_valid != shared.mode_valid)
    return shared, {OWN_WORLDS: scored & differs.any(axis=-1)}
