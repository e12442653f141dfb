"""The metrics that follow from each mode's ADE, FDE and probability."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxeval.metrics.displacement import is_miss
from jaxeval.metrics.distance import distance
from jaxeval.metrics.fusion import stored
from jaxeval.metrics.masked import Masked, at_mode, expectation, take_path
from jaxeval.metrics.unrolled import folded, index_of_least, least
from jaxeval.protocols.measures import LENGTH, measure, template
from jaxeval.protocols.rules import Rules
from jaxeval.protocols.selection import Top

_LOWEST_PROBABILITY = 0.05  # Argoverse 1 caps its log penalty here


def _one_mode(rules: Rules, k: int, modes: int) -> bool:
    return modes == 1


def _best_of(rules: Rules, k: int, modes: int) -> bool:
    """A protocol with plain ADE reports that for a lone mode, in place of a best of one."""
    return modes > 1 or "ade" not in rules.metrics


def _a_choice(rules: Rules, k: int, modes: int) -> bool:
    return k > 1


_ADE = template("ADE", LENGTH, "mean distance over the valid steps", is_headline=True)
_FDE = template("FDE", LENGTH, "distance at the last valid step", is_final_error=True, is_headline=True)


@measure(_ADE, _FDE, applies=_one_mode)
def ade(top: Top) -> tuple[Masked, ...]:
    return first_mode(top)


@measure(template("MSE", LENGTH + "^2", "mean squared distance over the valid steps"), applies=_one_mode)
def mse(top: Top) -> tuple[Masked, ...]:
    squares = folded(top.best_distances**2, lax.add)
    return (top.errors.per_agent(top.errors.mean_over_steps(squares)),)


@measure(
    template(
        "RMSE@{time}s",
        LENGTH,
        "root mean square distance at {time} s, of the most probable mode, or the first if none is ranked",
        is_root_mean_square=True,
    ),
    at_steps=True,
)
def rmse(top: Top) -> tuple[Masked, ...]:
    """Each agent's distance, which the tally squares."""
    errors, inputs = top.errors, top.errors.inputs
    mode = errors.counted.argmax(axis=-1) if inputs.probs is None else errors.ranking[..., 0]
    steps = np.array(errors.rules.marked_steps(inputs.pred.shape[-2])) - 1
    points = take_path(inputs.pred[..., steps, :], jnp.broadcast_to(mode, errors.scored.shape))
    distances = jnp.where(errors.broken[..., None], jnp.nan, distance(points, inputs.target[..., steps, :]))
    return tuple(Masked.where(errors.valid[..., step], distances[..., n]) for n, step in enumerate(steps))


def _min_ade(top: Top) -> Array:
    independent = top.errors.rules.ade_mode == "independent"
    return top.errors.mean_over_steps(least(top.total) if independent else top.at_best(top.total))


@measure(
    template("minADE_{k}", LENGTH, "each agent's {ade} among {modes}", is_headline=True), applies=_best_of
)
def min_ade(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent(_min_ade(top)),)


@measure(
    template(
        "minFDE_{k}", LENGTH, "each agent's smallest FDE among {modes}", is_final_error=True, is_headline=True
    ),
    applies=_best_of,
)
def min_fde(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent(least(top.fde)),)


@measure(template("ADE_at_minFDE_{k}", LENGTH, "ADE at the smallest FDE among {modes}"), applies=_a_choice)
def ade_at_min_fde(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent(top.at_best(top.ade)),)


def _missed(top: Top, error: Array) -> Array:
    rules = top.errors.rules
    return is_miss(error, rules.miss_threshold_m, rules.miss_inclusive).astype(error.dtype)


@measure(template("MR_{k}", "", "1 if each of {modes} is {missed}", is_headline=True))
def miss_rate(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent(_missed(top, least(top.miss_distance)), if_non_finite=1),)


@measure(template("MissRate_{k}", "", "1 if each of {modes} is {missed}", is_headline=True))
def nuscenes_miss_rate(top: Top) -> tuple[Masked, ...]:
    return miss_rate(top)


def _with_brier(top: Top, errors: Array, probs: Array, chosen: Callable[[Array], Array]) -> Array:
    penalised = errors + (1 - probs) ** 2
    return chosen(penalised) if top.errors.rules.brier_mode == "best_fde" else least(penalised)


@measure(template("brier-minFDE_{k}", LENGTH, "FDE + (1 - p)^2, {brier} among {modes}", is_headline=True))
def brier_min_fde(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent(_with_brier(top, top.fde, top.probs, top.at_best)),)


@measure(template("brier-minADE_{k}", LENGTH, "ADE + (1 - p)^2, {brier} among {modes}"))
def brier_min_ade(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent(_with_brier(top, top.ade, top.probs, top.at_best)),)


@measure(template("Brier_{k}", "", "(1 - p)^2 alone, at the smallest FDE among {modes}"))
def brier(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_agent((1 - top.at_best(top.probs)) ** 2),)


@measure(
    template("p-minADE_{k}", LENGTH, "ADE - ln max(p, 0.05), at the smallest FDE among {modes}"),
    template("p-minFDE_{k}", LENGTH, "FDE - ln max(p, 0.05), at the smallest FDE among {modes}"),
    template("p-MR_{k}", "", "1 if each of {modes} is {missed}, else 1 - p at the smallest FDE"),
)
def probabilistic(top: Top) -> tuple[Masked, ...]:
    prob, (missed,) = top.at_best(top.probs), miss_rate(top)
    penalty = -jnp.log(jnp.maximum(prob, _LOWEST_PROBABILITY))
    return (
        top.errors.per_agent(top.at_best(top.ade) + penalty),
        top.errors.per_agent(least(top.fde) + penalty),
        top.errors.per_agent(jnp.where(missed.value > 0, 1, 1 - prob), if_non_finite=1),
    )


@measure(
    template("JADE_{k}", LENGTH, "a scene's mean ADE, smallest among {modes}", "scenes"),
    template("JFDE_{k}", LENGTH, "a scene's mean FDE, smallest among {modes}", "scenes", is_final_error=True),
    template(
        "sceneADE_{k}",
        LENGTH,
        "the scene's JADE for each of its agents, as Social-GAN reports",
        shared_by_scene=True,
    ),
    template(
        "sceneFDE_{k}",
        LENGTH,
        "the scene's JFDE for each of its agents, as Social-GAN reports",
        shared_by_scene=True,
    ),
    applies=_best_of,
)
def joint_minima(top: Top) -> tuple[Masked, ...]:
    scenes = stored([top.errors.per_scene(least(world)) for world in (top.world_ade, top.world_fde)])
    return (*scenes, *(top.errors.per_agent(scene.value) for scene in scenes))


@measure(
    template(
        "avgMinADE_{k}",
        LENGTH,
        "a scene's mean ADE: the world with the {ade} among {modes}",
        "scenes",
        is_headline=True,
    ),
    template(
        "avgMinFDE_{k}",
        LENGTH,
        "a scene's mean FDE, smallest among {modes}",
        "scenes",
        is_final_error=True,
        is_headline=True,
    ),
    template(
        "avgBrierMinFDE_{k}",
        LENGTH,
        "a scene's mean FDE + (1 - p)^2, {brier} among {modes}",
        "scenes",
        is_headline=True,
    ),
    template(
        "actorMR_{k}", "", "1 if the agent is {missed} in the best-FDE world of {modes}", is_headline=True
    ),
)
def worlds(top: Top) -> tuple[Masked, ...]:
    errors, chosen = top.errors, functools.partial(at_mode, index=top.best_world)
    independent = errors.rules.ade_mode == "independent"
    return (
        errors.per_scene(least(top.world_ade) if independent else chosen(top.world_ade)),
        errors.per_scene(least(top.world_fde)),
        errors.per_scene(_with_brier(top, top.world_fde, top.probs, chosen)),
        errors.per_agent(_missed(top, top.at_best(top.miss_distance)), if_non_finite=1),
    )


@measure(
    template("avgADE_at_minFDE_{k}", LENGTH, "a scene's mean ADE in the best-FDE world of {modes}", "scenes"),
    applies=_a_choice,
)
def world_ade_at_min_fde(top: Top) -> tuple[Masked, ...]:
    return (top.errors.per_scene(at_mode(top.world_ade, top.best_world)),)


@measure(
    template("expectedADE", LENGTH, "ADE averaged over all modes, by probability if given"),
    template("expectedFDE", LENGTH, "FDE averaged over all modes, by probability if given"),
    samples=True,
)
def expected_error(top: Top) -> tuple[Masked, ...]:
    errors = top.errors
    return tuple(
        errors.per_agent(expectation(error, errors.weights, errors.inputs.mode_valid))
        for error in (errors.paths.average, errors.paths.final)
    )


@measure(*(dataclasses.replace(m, meaning=f"the first mode's {m.meaning}") for m in (_ADE, _FDE)))
def first_mode(top: Top) -> tuple[Masked, ...]:
    errors = top.errors
    return tuple(
        errors.per_agent(errors.only_counted(error, jnp.nan)[..., 0])
        for error in (errors.paths.average, errors.paths.final)
    )


@measure(
    template("top3_ADE", LENGTH, "smallest ADE among the first three modes"),
    template("top3_FDE", LENGTH, "FDE of that same mode"),
    applies=lambda rules, k, modes: modes >= 3,
)
def first_three(top: Top) -> tuple[Masked, ...]:
    errors = top.errors
    average = errors.only_counted(errors.paths.average, jnp.inf)[..., :3]
    best = index_of_least(average)
    return errors.per_agent(at_mode(average, best)), errors.per_agent(at_mode(errors.paths.final, best))
