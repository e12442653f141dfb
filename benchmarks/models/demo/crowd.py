"""The encoder for crowds, in which each agent sees its nearest neighbours from its own frame."""

import functools

import equinox as eqx
from jax import Array

import jaxeval
from benchmarks.models import agents
from benchmarks.models.demo.encoding import Encoding, attention_blocks
from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.layers import MLP, Attention, Dropout, Linear, Random, normalised
from benchmarks.models.mixers import Mamba


class CrowdEncoder(eqx.Module):
    """One token for each agent, from its history and then from its neighbours."""

    step: Linear
    history: list[Mamba]
    whole_history: MLP
    pose: MLP
    scene: list[Attention]
    dt: float = eqx.field(static=True)

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        width, self.dt = settings.width, settings.dt
        self.step = Linear(2 * agents.OWN_FEATURES, width, random)
        self.history = [Mamba(width, random, two_way=False) for _ in settings.layers(settings.history_depth)]
        self.whole_history = MLP((settings.obs_len * agents.OWN_FEATURES, 4 * width, width), random)
        self.pose = MLP((agents.NEIGHBOUR_FEATURES, width, width), random)
        self.scene = attention_blocks(settings, random, settings.scene_depth)

    def __call__(self, observed: jaxeval.Observed, chosen: Array | None, dropout: Dropout) -> Encoding:
        """For the `chosen` indices into scenes x agents, or for every agent."""
        tracks = agents.flattened(observed)
        view = agents.view_of(tracks, len(observed.valid))
        features = agents.own_features(tracks, view)
        pairs = features.reshape(len(features), -1, 2 * agents.OWN_FEATURES)
        steps = self.step(pairs.swapaxes(0, 1))
        for layer in self.history:
            steps = layer(steps, dropout)
        tokens = steps[-1] + self.whole_history(features.reshape(len(features), -1))

        offset, velocity = view.origin[view.neighbours] - view.origin[:, None], tracks.velocity[:, -1]
        poses = self.pose(
            agents.neighbour_features(offset, velocity[view.neighbours], velocity[:, None], view)
        )
        for block in self.scene:
            queries, neighbours = tokens[:, None], normalised(tokens)[view.neighbours] + poses
            tokens = block(queries, neighbours, view.present, dropout)[:, 0]
        own = tokens = normalised(tokens)
        if chosen is not None:
            own, poses, view = tokens[chosen], poses[chosen], view.take(chosen)
        paths = functools.partial(view.positions, dt=self.dt)
        return Encoding(own, tokens[view.neighbours] + poses, view.present, paths)
