"""The encoder for driving scenes: one token for each agent and each lane, all in one frame."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxeval
from benchmarks.models.demo.encoding import Axes, Encoding, Others, attention_blocks, narrow_width
from benchmarks.models.demo.road_inputs import (
    AGENT_KINDS,
    HISTORY_FEATURES,
    INANIMATE,
    LANE_KINDS,
    Tokens,
    road_inputs,
)
from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.layers import MLP, Attention, Dropout, Linear, Norm, Random, parameter
from benchmarks.models.mixers import Mamba

_KIND_DEVIATION = 0.02
_CORRECTION_UNIT = 10.0  # metres a second


class _Pointwise(eqx.Module):
    hidden: Linear
    norm: Norm
    output: Linear

    def __init__(self, sizes: tuple[int, int, int], settings: DeMoSettings, random: Random) -> None:
        (inputs, hidden, outputs), design = sizes, settings.blocks
        self.hidden, self.norm = Linear(inputs, hidden, random, design), Norm(hidden, design)
        self.output = Linear(hidden, outputs, random, design)

    def __call__(self, x: Array) -> Array:
        return self.output(jax.nn.relu(self.norm(self.hidden(x))))


class LaneEncoder(eqx.Module):
    """A PointNet of two stages. The second sees each point beside the maximum over its lane."""

    first: _Pointwise
    second: _Pointwise
    kinds: Array
    settings: DeMoSettings = eqx.field(static=True)

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        width, inner = settings.width, settings.blocks.expansion * settings.width
        self.first = _Pointwise((3, width, inner), settings, random)
        self.second = _Pointwise((2 * inner, inner, width), settings, random)
        self.kinds = parameter(random.normal(0, _KIND_DEVIATION, (LANE_KINDS, width)))
        self.settings = settings

    def __call__(self, lanes: Tokens) -> Array:
        read = np.linspace(0, lanes.features.shape[2] - 1, self.settings.lane_points).round().astype(int)
        units = jnp.array([self.settings.unit_m, self.settings.unit_m, 1])
        x = self.first(jnp.moveaxis(lanes.features, 2, 0)[read] / units)
        x = self.second(jnp.concatenate([jnp.broadcast_to(x.max(axis=0), x.shape), x], axis=-1))
        return x.max(axis=0) + self.kinds[lanes.kind]


class RoadEncoder(eqx.Module):
    step: MLP
    history: list[Mamba]
    history_norm: Norm
    kinds: Array
    pose: MLP
    scene: list[Attention]
    norm: Norm
    lanes: LaneEncoder | None
    settings: DeMoSettings = eqx.field(static=True)

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        width, design = settings.width, settings.blocks
        inputs = HISTORY_FEATURES * settings.history_stride
        self.step = MLP((inputs, narrow_width(settings), width), random, design)
        self.history = [
            Mamba(width, random, design, two_way=False) for _ in settings.layers(settings.history_depth)
        ]
        self.history_norm, self.norm = Norm(width, design, centred=False), Norm(width, design)
        self.kinds = parameter(random.normal(0, _KIND_DEVIATION, (AGENT_KINDS, width)))
        self.pose = MLP((4, width, width), random, design)
        self.scene = attention_blocks(settings, random, settings.scene_depth)
        self.lanes = LaneEncoder(settings, random) if settings.lanes else None
        self.settings = settings

    def __call__(self, observed: jaxeval.Observed, chosen: Array | None, dropout: Dropout) -> Encoding:
        """For the `chosen [scenes, N]` slots, or for those that the benchmark asks for."""
        targets = jnp.asarray(observed.predict_slots if chosen is None else chosen)
        frames, agents, velocity, lanes = road_inputs(observed, targets, self.settings)
        tokens = self._histories(agents.features, dropout) + self.kinds[agents.kind] + self._poses(agents)
        present = agents.present
        if self.lanes is not None and lanes is not None:
            tokens = jnp.concatenate([tokens, self.lanes(lanes) + self._poses(lanes)], axis=1)
            present = jnp.concatenate([present, lanes.present], axis=1)
        for block in self.scene:
            tokens = block(tokens, valid=present, dropout=dropout)
        tokens = self.norm(tokens)

        count = targets.size // len(tokens)
        heading = jnp.broadcast_to(frames.heading[:, None], agents.angle.shape)
        each = (tokens[:, : heading.shape[1]], Axes(frames.in_scene(agents.position), heading))
        (own, axes), velocity = jax.tree.map(
            lambda array: array[:, :count].reshape(-1, *array.shape[2:]), (each, velocity)
        )
        counted = agents.present & (agents.kind != INANIMATE)
        others = jax.tree.map(lambda array: array[:, count:], Others(each[0], agents.slots, counted, each[1]))

        def paths(outputs: Array) -> Array:
            """The paper's heads give offsets. The light ones correct the mean velocity up to each step."""
            if not self.settings.blocks.is_light:
                return outputs
            seconds = self.settings.dt * jnp.arange(1, outputs.shape[-2] + 1)
            return (velocity[:, None, None] + _CORRECTION_UNIT * outputs) * seconds[:, None]

        return Encoding(own, tokens, present, paths, axes, others)

    def _histories(self, features: Array, dropout: Dropout) -> Array:
        stride = self.settings.history_stride
        features = jnp.pad(features, ((0, 0), (0, 0), (-features.shape[2] % stride, 0), (0, 0)))
        strides = features.reshape(*features.shape[:2], -1, stride * HISTORY_FEATURES)
        steps = self.step(jnp.moveaxis(strides, 2, 0))
        for layer in self.history:
            steps = layer(steps, dropout)
        return self.history_norm(steps[-1])

    def _poses(self, tokens: Tokens) -> Array:
        direction = jnp.stack([jnp.cos(tokens.angle), jnp.sin(tokens.angle)], axis=-1)
        return self.pose(jnp.concatenate([tokens.position / self.settings.unit_m, direction], axis=-1))
