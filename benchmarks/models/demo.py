"""DeMo (Zhang, Song and Zhang, NeurIPS 2024) without lanes, at a size that trains on a CPU."""

import dataclasses
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

import jaxeval
from benchmarks.models import agents
from benchmarks.models.examples import Examples
from benchmarks.models.layers import MLP, Attention, Linear, Random, normalised, parameter
from benchmarks.models.mixers import GRU, MIXERS, Mamba
from benchmarks.models.reference import ReferenceModel, Settings


@dataclasses.dataclass(frozen=True)
class DeMoSettings(Settings):
    """`depth` is the layers in each group. Each state query stands for `pred_len / state_queries` steps."""

    width: int = 32
    depth: int = 1
    modes: int = 20
    state_queries: int = 2
    mixer: str = "mamba"
    auxiliary_losses: bool = True
    attention_heads: int = 1
    winner: Literal["ade", "fde"] = "ade"
    beta: float = 0.02
    classification_weight: float = 0.02

    def __post_init__(self) -> None:
        if self.pred_len % self.state_queries:
            raise jaxeval.InputError(
                f"state_queries must divide {self.pred_len}, not be {self.state_queries}"
            )
        if self.mixer not in MIXERS:
            raise jaxeval.InputError(f"mixer must be one of {', '.join(MIXERS)}, not {self.mixer}")


class Head(NamedTuple):
    """`positions [N, K, T, 2]` and `logits [N, K]`."""

    positions: Array
    logits: Array


class Encoder(eqx.Module):
    """One token for each agent, from its history and then from its neighbours."""

    step: Linear
    history: list[Mamba]
    whole_history: MLP
    pose: MLP
    scene: list[Attention]

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        width, layers = settings.width, range(settings.depth)
        self.step = Linear(2 * agents.OWN_FEATURES, width, random)
        self.history = [Mamba(width, random, two_way=False) for _ in layers]
        self.whole_history = MLP((settings.obs_len * agents.OWN_FEATURES, 4 * width, width), random)
        self.pose = MLP((agents.NEIGHBOUR_FEATURES, width, width), random)
        self.scene = [Attention(width, settings.attention_heads, random) for _ in layers]

    def __call__(self, tracks: jaxeval.Observed, view: agents.View) -> tuple[Array, Array]:
        """Tokens `[N, C]`, and the embedded poses of each agent's neighbours `[N, M, C]`."""
        features = agents.own_features(tracks, view)
        pairs = features.reshape(len(features), -1, 2 * agents.OWN_FEATURES)
        steps = self.step(pairs.swapaxes(0, 1))
        for layer in self.history:
            steps = layer(steps)
        tokens = steps[-1] + self.whole_history(features.reshape(len(features), -1))

        offset, velocity = view.origin[view.neighbours] - view.origin[:, None], tracks.velocity[:, -1]
        poses = self.pose(
            agents.neighbour_features(offset, velocity[view.neighbours], velocity[:, None], view)
        )
        for block in self.scene:
            tokens = block(tokens[:, None], normalised(tokens)[view.neighbours] + poses, view.present)[:, 0]
        return normalised(tokens), poses


class StateQueries(eqx.Module):
    """Queries made from time, which find how the motion unfolds."""

    time: MLP
    cross: list[Attention]
    mixers: list[Mamba | GRU]

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        width, layers = settings.width, range(settings.depth)
        self.time = MLP((1, width, width), random, gain=0.5)
        self.cross = [Attention(width, settings.attention_heads, random) for _ in layers]
        self.mixers = [MIXERS[settings.mixer](width, random) for _ in layers]

    def __call__(self, seconds: Array, own: Array, scene: Array, present: Array) -> Array:
        """`[queries, N, C]`."""
        x = own[:, None] + self.time(seconds[:, None] - seconds.mean())
        for block in self.cross:
            x = block(x, scene, present)
        x = x.swapaxes(0, 1)
        for mixer in self.mixers:
            x = mixer(x)
        return x


class ModeQueries(eqx.Module):
    """One query for each mode, which finds a direction."""

    embedding: Array
    cross: list[Attention]
    among_modes: list[Attention]

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        self.embedding = parameter(random.normal(size=(settings.modes, settings.width)))
        self.cross, self.among_modes = (_blocks(settings, random) for _ in range(2))

    def __call__(self, own: Array, scene: Array, present: Array) -> Array:
        """`[N, K, C]`."""
        x = own[:, None] + self.embedding
        for block in self.cross:
            x = block(x, scene, present)
        for block in self.among_modes:
            x = block(x)
        return x


class Coupling(eqx.Module):
    """The sum of each state query and each mode query, refined together."""

    cross: list[Attention]
    among_all: list[Attention]
    among_modes: list[Attention]
    mixers: list[Mamba | GRU]

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        self.cross, self.among_all, self.among_modes = (_blocks(settings, random) for _ in range(3))
        self.mixers = [MIXERS[settings.mixer](settings.width, random) for _ in range(settings.depth)]

    def __call__(self, states: Array, modes: Array, scene: Array, present: Array) -> Array:
        """`[queries, N, K, C]`."""
        count, k, width = modes.shape
        x = (states.swapaxes(0, 1)[:, :, None] + modes[:, None]).reshape(count, -1, width)
        for block in self.cross:
            x = block(x, scene, present)
        for block in self.among_all:
            x = block(x)
        x = x.reshape(-1, k, width)
        for block in self.among_modes:
            x = block(x)
        x = x.reshape(count, -1, k, width).swapaxes(0, 1)
        for mixer in self.mixers:
            x = mixer(x)
        return x


def _blocks(settings: DeMoSettings, random: Random) -> list[Attention]:
    return [Attention(settings.width, settings.attention_heads, random) for _ in range(settings.depth)]


class DeMo(ReferenceModel):
    """A predictor of K paths and their probabilities for every agent, from one encoding of the scene."""

    settings: DeMoSettings = eqx.field(static=True)
    encoder: Encoder
    states: StateQueries
    modes: ModeQueries
    coupling: Coupling
    state_head: MLP
    mode_head: MLP
    mode_logit: MLP
    final_head: MLP
    final_logit: MLP

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        self.settings = settings
        self.encoder, self.states = Encoder(settings, random), StateQueries(settings, random)
        self.modes, self.coupling = ModeQueries(settings, random), Coupling(settings, random)
        width, path = settings.width, 2 * settings.pred_len
        self.state_head, self.mode_head, self.final_head = (
            MLP((width, 2 * width, outputs), random, gain=0.05)
            for outputs in (path // settings.state_queries, path, path // settings.state_queries)
        )
        self.mode_logit, self.final_logit = (MLP((width, width, 1), random, gain=0.1) for _ in range(2))

    def __call__(
        self, observed: jaxeval.Observed, steps: int, key: Array | None = None, head: str = "final"
    ) -> jaxeval.Forecast:
        agents.check_lengths(observed, steps, self.settings)
        return agents.by_scene(self.forecast(observed, None, head), observed)

    def forecast(
        self, observed: jaxeval.Observed, chosen: Array | None, head: str = "final"
    ) -> jaxeval.Forecast:
        positions, logits = self.heads(observed, chosen)[head]
        return jaxeval.Forecast(positions, jax.nn.softmax(logits))

    def heads(self, observed: jaxeval.Observed, chosen: Array | None) -> dict[str, Head]:
        """The three heads, for the `chosen` indices into scenes x agents, or for every agent."""
        tracks = agents.flattened(observed)
        view = agents.view_of(tracks, len(observed.valid))
        tokens, poses = self.encoder(tracks, view)
        own = tokens
        if chosen is not None:
            own, poses, view = tokens[chosen], poses[chosen], view.take(chosen)
        scene = tokens[view.neighbours] + poses

        queries, horizon = self.settings.state_queries, self.settings.pred_len * self.settings.dt
        states = self.states(jnp.arange(1, queries + 1) * horizon / queries, own, scene, view.present)
        modes = self.modes(own, scene, view.present)
        hybrid = normalised(self.coupling(states, modes, scene, view.present))
        states, modes = normalised(states)[:, :, None], normalised(modes)

        def paths(pieces: Array) -> Array:
            """Joins `[pieces, N, K, steps x 2]` along time."""
            corrections = jnp.moveaxis(pieces, 0, 2).reshape(*pieces.shape[1:3], -1, 2)
            return view.positions(corrections, self.settings.dt)

        return {
            "state": Head(paths(self.state_head(states)), jnp.zeros((len(own), 1))),
            "mode": Head(paths(self.mode_head(modes)[None]), self.mode_logit(modes)[..., 0]),
            "final": Head(paths(self.final_head(hybrid)), self.final_logit(hybrid.max(axis=0))[..., 0]),
        }

    def loss(self, examples: Examples) -> Array:
        """L_reg + L_cls on the final output, L_m on the mode head and L_ts on the state head."""
        heads, settings = self.heads(examples.observed, examples.chosen), self.settings
        truth = (examples.target, examples.valid)

        def best_of_modes(head: Head) -> Array:
            return jaxeval.losses.winner_takes_all(
                head.positions,
                *truth,
                logits=head.logits,
                by=settings.winner,
                beta=settings.beta,
                classification_weight=settings.classification_weight,
            )

        loss = best_of_modes(heads["final"])
        if settings.auxiliary_losses:
            loss += best_of_modes(heads["mode"])
            loss += jaxeval.losses.smooth_l1(heads["state"].positions[:, 0], *truth, beta=settings.beta)
        return loss
