"""What either encoder hands to the queries."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.layers import Attention, Random
from jaxeval import to_agent_frame, to_city_frame


class Axes(NamedTuple):
    """A frame for each of N rows: `origin [N, 2]` and `heading [N]`."""

    origin: Array
    heading: Array

    def local(self, points: Array) -> Array:
        return to_agent_frame(points, self.origin, self.heading)

    def in_scene(self, points: Array) -> Array:
        return to_city_frame(points, self.origin, self.heading)


class Others(NamedTuple):
    """The O other agents in each of F frames.

    Attributes:
        tokens: `[F, O, C]`.
        slots: `[F, O]` their places along the scene's agent axis.
        counted: `[F, O]` False for padding, and for objects that do not move by themselves.
        axes: `[F, O]` at each one's present position, along the frame's axes.
    """

    tokens: Array
    slots: Array
    counted: Array
    axes: Axes


class Encoding(NamedTuple):
    """A scene as seen from F frames, for N targets, of which consecutive ones share a frame.

    Attributes:
        own: `[N, C]` each target's token.
        scene: `[F, M, C]`.
        present: `[F, M]`.
        paths: Turns a head's `[N, K, T, 2]` outputs into positions.
        axes: The frames that those positions are in, or None for the scene's.
    """

    own: Array
    scene: Array
    present: Array
    paths: Callable[[Array], Array]
    axes: Axes | None = None
    others: Others | None = None


def attention_blocks(settings: DeMoSettings, random: Random, depth: int | None = None) -> list[Attention]:
    return [
        Attention(settings.width, settings.attention_heads, random, settings.blocks)
        for _ in settings.layers(depth)
    ]


def narrow_width(settings: DeMoSettings) -> int:
    """The hidden width of the MLPs that take or give only a few numbers."""
    return max(settings.width // settings.blocks.expansion, 1)
