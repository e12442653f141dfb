"""The whole model: an encoder, the queries, three heads and their losses."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

import jaxeval
from benchmarks.models import agents
from benchmarks.models.demo.crowd import CrowdEncoder
from benchmarks.models.demo.encoding import Encoding, Others, narrow_width
from benchmarks.models.demo.queries import Coupling, ModeQueries, StateQueries
from benchmarks.models.demo.road import RoadEncoder
from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.layers import MLP, NO_DROPOUT, Dropout, Linear, Norm, Random, normalised
from benchmarks.models.reference import Examples, ReferenceModel
from jaxeval import losses

_MIN_SCALE_M = 1e-4


class Head(NamedTuple):
    """`positions [N, K, T, 2]` along the encoding's axes, `logits [N, K]`, and Laplace scales."""

    positions: Array
    logits: Array
    scales: Array | None = None


class _StateHead(eqx.Module):
    """The paper's, which is deeper than its other heads."""

    first: Linear
    norm: Norm
    rest: MLP

    def __init__(self, outputs: int, settings: DeMoSettings, random: Random) -> None:
        width, design = settings.width, settings.blocks
        self.first, self.norm = Linear(width, 2 * width, random, design), Norm(2 * width, design)
        self.rest = MLP((2 * width, width, narrow_width(settings), outputs), random, design)

    def __call__(self, x: Array) -> Array:
        return self.rest(self.norm(self.rest.design.activation(self.first(x))))


class DeMo(ReferenceModel):
    """A predictor of K paths and their probabilities."""

    settings: DeMoSettings = eqx.field(static=True)
    encoder: CrowdEncoder | RoadEncoder
    states: StateQueries
    modes: ModeQueries
    coupling: Coupling
    state_head: MLP | _StateHead
    mode_head: MLP
    mode_logit: MLP
    final_head: MLP
    final_logit: MLP
    mode_scale: MLP | None
    final_scale: MLP | None
    others_head: MLP | None

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        self.settings, design = settings, settings.blocks
        self.encoder = (CrowdEncoder if settings.frame == "agent" else RoadEncoder)(settings, random)
        self.states, self.modes = StateQueries(settings, random), ModeQueries(settings, random)
        self.coupling = Coupling(settings, random)

        def head(hidden: int, outputs: int, gain: float = 0.05) -> MLP:
            return MLP((settings.width, hidden, outputs), random, design, gain=gain)

        wide, narrow, path = 2 * settings.width, narrow_width(settings), 2 * settings.pred_len
        piece, piece_width = path // settings.state_queries, wide if design.is_light else narrow
        self.state_head = head(wide, piece) if design.is_light else _StateHead(piece, settings, random)
        self.mode_head, self.final_head = head(wide, path), head(piece_width, piece)
        self.mode_logit, self.final_logit = (head(narrow, 1, gain=0.1) for _ in range(2))
        self.mode_scale, self.final_scale, self.others_head = (
            head(*sizes) if settings.code_losses else None
            for sizes in ((wide, path), (piece_width, piece), (wide, path))
        )

    @property
    def needs_maps(self) -> bool:
        return self.settings.lanes

    def __call__(
        self, observed: jaxeval.Observed, steps: int, key: Array | None = None, head: str = "final"
    ) -> jaxeval.Forecast:
        agents.check_lengths(observed, steps, self.settings)
        forecast = agents.by_scene(self.forecast(observed, None, head), len(observed.valid))
        return forecast if self.settings.frame == "agent" else forecast._replace(slots=observed.predict_slots)

    def forecast(
        self, observed: jaxeval.Observed, chosen: Array | None, head: str = "final"
    ) -> jaxeval.Forecast:
        """One row for each chosen agent, in the scene's coordinates."""
        encoding = self.encoder(observed, chosen, NO_DROPOUT)
        positions, logits, _ = self.heads(encoding)[head]
        if self.settings.joint:
            slots = jnp.asarray(observed.predict_slots if chosen is None else chosen)
            logits = _world_logits(logits, slots).repeat(slots.shape[1], axis=0)
        if encoding.axes is not None:
            positions = encoding.axes.in_scene(positions)
        return jaxeval.Forecast(positions, jax.nn.softmax(logits))

    def heads(self, encoding: Encoding, dropout: Dropout = NO_DROPOUT) -> dict[str, Head]:
        states, modes = self.states(encoding, dropout), self.modes(encoding, dropout)
        hybrid = self.coupling(states, modes, encoding, dropout)
        if self.settings.blocks.is_light:
            states, modes = normalised(states), normalised(modes)

        def decoded(tokens: Array, path: MLP | _StateHead, logits: Array, scale: MLP | None = None) -> Head:
            scales = None if scale is None else jax.nn.elu(_joined(scale(tokens))) + 1 + _MIN_SCALE_M
            return Head(encoding.paths(_joined(path(tokens))), logits[..., 0], scales)

        return {
            "state": decoded(states[:, :, None], self.state_head, jnp.zeros((len(modes), 1, 1))),
            "mode": decoded(modes[None], self.mode_head, self.mode_logit(modes), self.mode_scale),
            "final": decoded(hybrid, self.final_head, self.final_logit(hybrid.max(axis=0)), self.final_scale),
        }

    def loss(self, examples: Examples, key: Array | None = None) -> Array:
        """L_reg + L_cls on the final output, L_m on the mode head and L_ts on the state head.

        `code_losses` adds a Laplace term on each of the first two, and SmoothL1 on the other agents.
        """
        settings, dropout = self.settings, Dropout(self.settings.dropout, key)
        encoding = self.encoder(examples.observed, examples.chosen, dropout)
        heads, valid = self.heads(encoding, dropout), examples.valid
        target = examples.target if encoding.axes is None else encoding.axes.local(examples.target)

        def best_of_modes(head: Head) -> Array:
            arrays, scales, logits = (head.positions, target, valid), head.scales, head.logits
            if settings.joint:
                arrays, scales = agents.by_scene((arrays, scales), len(examples.chosen))
                logits = _world_logits(logits, examples.chosen)
            loss = losses.winner_takes_all(
                *arrays,
                logits=logits,
                by=settings.winner,
                joint=settings.joint,
                beta=settings.beta,
                label_smoothing=settings.label_smoothing,
                classification_weight=settings.classification_weight,
            )
            if scales is None:
                return loss
            return loss + losses.laplace_winner_takes_all(
                *arrays, scale=scales, logits=logits, by=settings.winner, joint=settings.joint
            )

        loss = best_of_modes(heads["final"])
        if settings.auxiliary_losses:
            loss += best_of_modes(heads["mode"])
            loss += losses.smooth_l1(heads["state"].positions[:, 0], target, valid, beta=settings.beta)
        if self.others_head is not None and encoding.others is not None:
            loss += _others_loss(self.others_head, encoding.others, examples, settings.beta)
        return loss


def _others_loss(head: MLP, others: Others, examples: Examples, beta: float) -> Array:
    """The mean over every known step of every other agent in the batch."""
    assert examples.future is not None and examples.future_valid is not None
    if not others.slots.size:
        return jnp.zeros(())
    scenes = len(examples.future)
    scene = jnp.arange(scenes).repeat(len(others.slots) // scenes)[:, None]
    target = others.axes.local(jnp.asarray(examples.future)[scene, others.slots])
    valid = jnp.asarray(examples.future_valid)[scene, others.slots] & others.counted[..., None]
    paths = head(others.tokens)
    return losses.smooth_l1(paths.reshape(-1, 2), target.reshape(-1, 2), valid.reshape(-1), beta=beta)


def _joined(pieces: Array) -> Array:
    """`[pieces, N, K, steps x 2]` as `[N, K, T, 2]`."""
    return jnp.moveaxis(pieces, 0, 2).reshape(*pieces.shape[1:3], -1, 2)


def _world_logits(logits: Array, slots: Array) -> Array:
    """`[scenes, K]`: the mean over each scene's targets."""
    logits = agents.by_scene(logits, len(slots))
    return (
        jaxeval.Masked.where(jnp.broadcast_to(slots[..., None] >= 0, logits.shape), logits).mean_over(1).value
    )
