"""The metrics that read whole paths: collisions, headings and likelihoods."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jaxeval.errors import InputError
from jaxeval.metrics.collision import path_collision
from jaxeval.metrics.heading import heading_error
from jaxeval.metrics.likelihood import kde_log_density, mixture_nll
from jaxeval.metrics.masked import Masked, take_along
from jaxeval.metrics.reduction import reduced_distances
from jaxeval.protocols.measures import measure, template
from jaxeval.protocols.selection import Errors, Top

_TRAJNET_SAMPLES = 50


@measure(
    template("actorCR_{k}", "", "1 if the agent is within {near} of another at a step of the best-FDE world"),
    pairs=True,
)
def actor_collisions(top: Top) -> tuple[Masked, ...]:
    errors, threshold = top.errors, top.errors.rules.collision_threshold_m
    collided = errors.inputs.scenes.collisions(
        top.best_path[..., None, :, :], errors.valid, None, threshold_m=threshold, between_steps=False
    )
    return (errors.per_agent(collided.value[..., 0]),)


@measure(
    template(
        "collision_rate",
        "",
        "share of a scene's agents that pass within {near} of another, by mode",
        "scenes",
    ),
    pairs=True,
)
def collision_rate(top: Top) -> tuple[Masked, ...]:
    errors, scenes, threshold = top.errors, top.errors.inputs.scenes, top.errors.rules.collision_threshold_m
    collided = scenes.collisions(
        errors.inputs.pred, errors.valid, _mode_valid(errors), threshold_m=threshold, between_steps=True
    )
    return (errors.per_scene(scenes.mean(collided.value, collided.valid).mean_over(-1).value),)


@measure(
    template(
        "AHE",
        "deg",
        "mean heading error of {closest}, over the steps that have a heading",
        hides_modes=True,
    ),
    template(
        "FHE",
        "deg",
        "heading error of {closest} at the last step that has a heading",
        hides_modes=True,
    ),
    counter="steps_with_no_heading",
    needs="last_position",
)
def heading(top: Top) -> tuple[Masked | Array, ...]:
    errors, inputs = top.errors, top.errors.inputs
    by_step = heading_error(
        top.best_path,
        inputs.target,
        errors.valid,
        last_position=inputs.last_position,
        dt=errors.rules.dt,
        headings=None if inputs.headings is None else take_along(inputs.headings, top.best_mode, -2),
        target_headings=inputs.target_headings,
    )
    own = reduced_distances(by_step.value[..., None, :], by_step.valid, peak=False)
    mean, final = (Masked(angle[..., 0], own.steps > 0) for angle in (own.average, own.final))
    return errors.marked(mean), errors.marked(final), errors.paths.steps - own.steps


def _mode_valid(errors: Errors) -> Array | None:
    mode_valid = errors.inputs.mode_valid
    return None if mode_valid is None else jnp.broadcast_to(mode_valid, errors.inputs.pred.shape[:-2])


def _kde(errors: Errors, samples: int | None, sign: int) -> tuple[Masked, Array]:
    pred, mode_valid = errors.inputs.pred[..., :samples, :, :], _mode_valid(errors)
    mode_valid = None if mode_valid is None else mode_valid[..., :samples]
    density = kde_log_density(pred, errors.inputs.target, errors.valid, mode_valid=mode_valid)
    mean = density.mean_over(-1)
    return errors.marked(Masked(sign * mean.value, mean.valid)), errors.paths.steps - density.count(-1)


@measure(
    template(
        "KDE-NLL", "nats", "negated mean log density of the truth under each step's KDE, floored at -20"
    ),
    counter="steps_with_singular_samples",
    samples=True,
)
def kde_nll(top: Top) -> tuple[Masked | Array, ...]:
    return _kde(top.errors, None, -1)


def _mixture(top: Top, family: Literal["gaussian", "laplace"]) -> tuple[Masked, ...]:
    errors, inputs = top.errors, top.errors.inputs
    if inputs.scales is None:
        raise InputError(f"{family}_nll needs the forecast's scales")
    probs = jnp.broadcast_to(errors.weights, inputs.pred.shape[:-2])
    paths, mode_valid = (inputs.pred, inputs.target, errors.valid), _mode_valid(errors)
    nll = mixture_nll(*paths, scales=inputs.scales, probs=probs, mode_valid=mode_valid, family=family)
    return (errors.marked(nll),)


@measure(template("Gaussian-NLL", "nats", "negated log density of the true path, per step"))
def gaussian_nll(top: Top) -> tuple[Masked, ...]:
    return _mixture(top, "gaussian")


@measure(template("Laplace-NLL", "nats", "negated log density of the true path, per step"))
def laplace_nll(top: Top) -> tuple[Masked, ...]:
    return _mixture(top, "laplace")


@measure(
    template("Col-I", "%", "the first mode comes within {near} of a predicted neighbour", is_headline=True),
    template("Col-II", "%", "the first mode comes within {near} of a true neighbour", is_headline=True),
    needs="target_valid",
    pairs=True,
)
def neighbour_collisions(top: Top) -> tuple[Masked, ...]:
    """For the scene's first scored agent, the primary. A neighbour's NaN points stand for its absence.

    Leaving a neighbour out must not earn a better Col-I, so it makes that NaN, as it makes the official value
    -1. A neighbour is left out if its first mode is all infinite, or is masked though its truth is known.
    """
    errors, inputs = top.errors, top.errors.inputs
    assert inputs.target_valid is not None
    scenes, first = inputs.scenes, inputs.pred[..., 0, :, :]
    others = ~scenes.is_first(errors.scored)
    # Without a mask of modes, a neighbour counts as predicted if its truth is known at some step.
    predicted = inputs.target_valid.any(axis=-1) if inputs.mode_valid is None else inputs.mode_valid[..., 0]
    path, valid = (jnp.broadcast_to(scenes.first(a, errors.scored), a.shape) for a in (first, errors.valid))

    def percent_hit(paths: Array, known: Array) -> Array:
        known = jnp.broadcast_to(others[..., None] & known, valid.shape)
        neighbour = paths[..., None, :, :], known[..., None, :]
        hit = path_collision(path, valid, *neighbour, threshold_m=errors.rules.collision_threshold_m).value
        return jnp.where(jnp.isnan(hit), jnp.nan, jnp.where(scenes.any(hit > 0), 100, 0))

    left_out = jnp.where(predicted, jnp.isinf(first).all(axis=(-2, -1)), inputs.target_valid.any(axis=-1))
    with_predicted = jnp.where(
        scenes.any(others & left_out), jnp.nan, percent_hit(first, predicted[..., None])
    )
    with_true = percent_hit(inputs.target, inputs.target_valid)
    return tuple(errors.marked(Masked(hit, ~others)) for hit in (with_predicted, with_true))


@measure(
    template(
        "log-likelihood",
        "nats",
        "mean KDE log density under the first 50 modes; higher is better",
        higher_is_better=True,
    ),
    applies=lambda rules, k, modes: modes >= _TRAJNET_SAMPLES,
    counter="steps_with_singular_first_50_samples",
    samples=True,
)
def log_likelihood(top: Top) -> tuple[Masked | Array, ...]:
    return _kde(top.errors, _TRAJNET_SAMPLES, 1)
