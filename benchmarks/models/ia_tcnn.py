"""An IA-TCNN-style model, after the outline in Radwan, Burgard and Valada (IJRR 2020)."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

import jaxeval
from benchmarks.models import agents
from benchmarks.models.layers import MLP, Linear, Random, delayed, normalised
from benchmarks.models.reference import Examples, ReferenceModel, Settings
from jaxeval import MIN_SPEED, backward_differences

_NLL_WEIGHT = 0.05  # more lets the easy agents, whose deviations are small, decide the mean
_MIN_DEVIATION_M = 0.01


@dataclasses.dataclass(frozen=True)
class IATCNNSettings(Settings):
    """Layer i has kernel 2 and dilation 2^i, so `depth` layers see 2^depth steps."""

    width: int = 64
    depth: int = 3


class Gaussians(NamedTuple):
    """In the scene's axes: `mean` and `scale [N, T, 2]`, `correlation` and `heading [N, T]`."""

    mean: Array
    scale: Array
    correlation: Array
    heading: Array


class CausalBlock(eqx.Module):
    """A residual dilated convolution of `[T, ..., C]` that reads no later step."""

    convolution: MLP
    dilation: int = eqx.field(static=True)

    def __init__(self, width: int, dilation: int, random: Random) -> None:
        self.convolution, self.dilation = MLP((2 * width, 2 * width, width), random, gain=0.7), dilation

    def __call__(self, x: Array) -> Array:
        return x + self.convolution(jnp.concatenate([delayed(x, self.dilation), x], axis=-1))


class IATCNN(ReferenceModel):
    """A predictor of one Gaussian path with orientations, for all of a scene's agents at once."""

    settings: IATCNNSettings = eqx.field(static=True)
    interaction: MLP
    embedding: Linear
    blocks: list[CausalBlock]
    head: MLP

    def __init__(self, settings: IATCNNSettings, random: Random) -> None:
        self.settings, width = settings, settings.width
        self.interaction = MLP((agents.NEIGHBOUR_FEATURES, 32, 16), random)
        self.embedding = Linear(agents.OWN_FEATURES + 16, width, random)
        self.blocks = [CausalBlock(width, 2**layer, random) for layer in range(settings.depth)]
        self.head = MLP((width, 2 * width, 6 * settings.pred_len), random, gain=0.05)

    def __call__(self, observed: jaxeval.Observed, steps: int, key: Array | None = None) -> jaxeval.Forecast:
        agents.check_lengths(observed, steps, self.settings)
        return agents.by_scene(self.forecast(observed, None), len(observed.valid))

    def forecast(self, observed: jaxeval.Observed, chosen: Array | None) -> jaxeval.Forecast:
        mean, scale, _, heading = (array[:, None] for array in self.gaussians(observed, chosen))
        return jaxeval.Forecast(mean, headings=heading, scales=scale)

    def history(self, tracks: jaxeval.Observed, own: jaxeval.Observed, view: agents.View) -> Array:
        """`[H, N, C]` for the `own` tracks among all `tracks`. Given the view, a step reads none after it."""
        offset = tracks.position[view.neighbours] - own.position[:, None]
        pairs = agents.neighbour_features(
            offset, tracks.velocity[view.neighbours], own.velocity[:, None], view
        )
        seen = (view.present[..., None] & tracks.valid[view.neighbours] & own.valid[:, None])[..., None]
        crowd = jnp.where(seen, self.interaction(pairs), 0).sum(axis=1) / agents.NEIGHBOURS
        x = self.embedding(jnp.concatenate([agents.own_features(own, view), crowd], axis=-1).swapaxes(0, 1))
        for block in self.blocks:
            x = block(x)
        return x

    def gaussians(self, observed: jaxeval.Observed, chosen: Array | None) -> Gaussians:
        """For the `chosen` indices into scenes x agents, or for every agent."""
        own = tracks = agents.flattened(observed)
        view = agents.view_of(tracks, len(observed.valid))
        if chosen is not None:
            own, view = jax.tree.map(lambda array: array[chosen], (tracks, view))
        outputs = self.head(normalised(self.history(tracks, own, view)[-1])).reshape(len(view.origin), -1, 6)
        correction, deviation, facing = jnp.split(outputs, 3, axis=-1)

        # Deviations along and across the direction of travel, turned into the scene's axes.
        seconds = self.settings.dt * jnp.arange(1, self.settings.pred_len + 1)
        deviation = _MIN_DEVIATION_M + 0.2 * seconds[:, None] * jax.nn.softplus(deviation)
        along, across = jnp.unstack(deviation**2, axis=-1)
        cos, sin = jnp.cos(view.heading)[:, None], jnp.sin(view.heading)[:, None]
        scale = jnp.sqrt(
            jnp.stack([cos**2 * along + sin**2 * across, sin**2 * along + cos**2 * across], axis=-1)
        )
        return Gaussians(
            view.positions(correction, self.settings.dt),
            scale,
            cos * sin * (along - across) / scale.prod(axis=-1),
            view.heading[:, None] + jnp.arctan2(facing[..., 1], 1 + facing[..., 0]),
        )

    def loss(self, examples: Examples, key: Array | None = None) -> Array:
        """ADE, the Gaussian NLL, and the heading loss at the steps where the agent walks."""
        mean, scale, correlation, heading = self.gaussians(examples.observed, examples.chosen)
        target, valid = examples.target, examples.valid
        start = agents.flattened(examples.observed).position[examples.chosen, -1:]
        known = jnp.pad(valid, ((0, 0), (1, 0)), constant_values=True)
        velocity, direction = backward_differences(
            jnp.concatenate([start, target], axis=1), known, self.settings.dt
        )
        walking = jnp.linalg.norm(velocity[:, 1:], axis=-1) >= MIN_SPEED
        nll = jaxeval.losses.gaussian_nll(mean, target, valid, scale=scale, correlation=correlation)
        turn = jaxeval.losses.heading_loss(heading, direction[:, 1:], walking)
        return jaxeval.ade(mean, target, valid).mean() + _NLL_WEIGHT * nll + turn
