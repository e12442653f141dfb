"""The decoder: state queries, mode queries, and their sums."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from benchmarks.models.demo.encoding import Encoding, attention_blocks, narrow_width
from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.layers import MLP, Attention, Dropout, Norm, Random, parameter
from benchmarks.models.mixers import GRU, MIXERS, Mamba


class StateQueries(eqx.Module):
    """Queries made from time, which find how the motion unfolds."""

    time: MLP
    cross: list[Attention]
    mixers: list[Mamba | GRU]
    norm: Norm | None
    settings: DeMoSettings = eqx.field(static=True)

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        design = settings.blocks
        self.time = MLP((1, narrow_width(settings), settings.width), random, design, gain=0.5)
        self.cross = attention_blocks(settings, random, settings.state_depth)
        self.mixers = _mixers(settings, random)
        self.norm = None if design.is_light else Norm(settings.width, design, centred=False)
        self.settings = settings

    def __call__(self, encoding: Encoding, dropout: Dropout) -> Array:
        """`[queries, N, C]`."""
        settings, own = self.settings, encoding.own
        count, is_light = settings.state_queries, settings.blocks.is_light
        seconds = jnp.arange(1, count + 1)[:, None] * (settings.pred_len * settings.dt) / count
        x = self.time(seconds - seconds.mean() if is_light else seconds)
        # Targets that share a frame would otherwise get the same states.
        is_personal = is_light or settings.frame == "ego"
        x = own[:, None] + x if is_personal else jnp.broadcast_to(x, (len(own), *x.shape))
        for block in self.cross:
            x = block(x, encoding.scene, encoding.present, dropout)
        x = x.swapaxes(0, 1)
        for mixer in self.mixers:
            x = mixer(x, dropout)
        return x if self.norm is None else self.norm(x)


class ModeQueries(eqx.Module):
    """One query for each mode, which finds a direction."""

    embedding: Array
    cross: list[Attention]
    among_modes: list[Attention]

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        self.embedding = parameter(random.normal(size=(settings.modes, settings.width)))
        self.cross, self.among_modes = (attention_blocks(settings, random) for _ in range(2))

    def __call__(self, encoding: Encoding, dropout: Dropout) -> Array:
        """`[N, K, C]`."""
        x = encoding.own[:, None] + self.embedding
        for block in self.cross:
            x = block(x, encoding.scene, encoding.present, dropout)
        for block in self.among_modes:
            x = block(x, dropout=dropout)
        return x


class Coupling(eqx.Module):
    """The sum of each state query and each mode query, refined together."""

    cross: list[Attention]
    among_all: list[Attention]
    among_modes: list[Attention]
    mixers: list[Mamba | GRU]
    norm: Norm

    def __init__(self, settings: DeMoSettings, random: Random) -> None:
        self.cross, self.among_all, self.among_modes = (attention_blocks(settings, random) for _ in range(3))
        self.mixers = _mixers(settings, random)
        self.norm = Norm(settings.width, settings.blocks, centred=False)

    def __call__(self, states: Array, modes: Array, encoding: Encoding, dropout: Dropout) -> Array:
        """`[queries, N, K, C]`."""
        count, k, width = modes.shape
        x = (states.swapaxes(0, 1)[:, :, None] + modes[:, None]).reshape(count, -1, width)
        for block in self.cross:
            x = block(x, encoding.scene, encoding.present, dropout)
        for block in self.among_all:
            x = block(x, dropout=dropout)
        x = x.reshape(-1, k, width)
        for block in self.among_modes:
            x = block(x, dropout=dropout)
        x = x.reshape(count, -1, k, width).swapaxes(0, 1)
        for mixer in self.mixers:
            x = mixer(x, dropout)
        return self.norm(x)


def _mixers(settings: DeMoSettings, random: Random) -> list[Mamba | GRU]:
    mixer = MIXERS[settings.mixer]
    return [mixer(settings.width, random, settings.blocks) for _ in settings.layers(settings.state_depth)]
