"""Pads eager batches of changing size to a few sizes, since each new shape takes a second to compile.

The first shape is left as it is, and so is one that keeps coming, so a loop of one shape pays for no copy.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeval.arrays import aligned_empty
from jaxeval.protocols.rules import Rules
from jaxeval.protocols.scenes import Packed
from jaxeval.protocols.selection import Inputs

Groups = dict[str, Array]

STEADY_CALLS = 20  # this many calls of one shape in a row do not happen by chance
_LARGE_BYTES = 2**25  # forecasts of this size are not padded, since the copy would cost too much memory
_LEAST_BYTES = 2**22
_LEAST_PACKED, _LEAST_PADDED = 256, 8


@dataclasses.dataclass
class _History:
    """The leading shapes that one protocol has met."""

    steady: set[tuple[int, ...]] = dataclasses.field(default_factory=set)
    last: tuple[int, ...] = ()
    repeats: int = 0

    def is_steady(self, shape: tuple[int, ...]) -> bool:
        self.last, self.repeats = shape, self.repeats + 1 if shape == self.last else 1
        if not self.steady or self.repeats >= STEADY_CALLS:
            self.steady.add(shape)
        return shape in self.steady


@functools.lru_cache(maxsize=256)
def _history(rules: Rules, path_shape: tuple[int, ...], axes: int) -> _History:
    return _History()


def in_common_shape(rules: Rules, inputs: Inputs, groups: Groups) -> tuple[Inputs, Groups]:
    """The batch, with agents and scenes that have no valid step added if that spares a compilation."""
    agents, path = inputs.pred.shape[:-3], inputs.pred.shape[-3:]
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((inputs, groups)))
    if is_traced or len(agents) > 2 or not 0 < inputs.pred.nbytes < _LARGE_BYTES:
        return inputs, groups
    if _history(rules, path, len(agents)).is_steady(agents):
        return inputs, groups
    if len(agents) == 1:
        least = min(_LEAST_PACKED, _LEAST_BYTES // (4 * math.prod(path)))
        common: tuple[int, ...] = (_power_of_two(max(agents[0], least)),)
    else:
        common = tuple(1 if size == 1 else _power_of_two(max(size, _LEAST_PADDED)) for size in agents)

    if inputs.valid is None:
        inputs = inputs._replace(valid=np.ones(inputs.target.shape[:-1], bool))
    scenes = inputs.scenes
    if isinstance(scenes, Packed):
        index = _grown(scenes.index, common, scenes.index[-1])
        scenes = Packed(index, _grown(scenes.misnumbered, common), scenes.max_agents)
    of_scenes = (
        () if isinstance(scenes, Packed) else ("drivable", *(("probs", "mode_valid") if rules.joint else ()))
    )
    grown = {
        name: jax.tree.map(
            functools.partial(_grown, leading=common[:-1] if name in of_scenes else common), value
        )
        for name, value in inputs._asdict().items()
        if value is not None and name != "scenes"
    }
    return Inputs(**grown, scenes=scenes), {name: _grown(labels, common) for name, labels in groups.items()}


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _grown(array: Array, leading: tuple[int, ...], filler: Array | int = 0) -> Array:
    shape = leading + array.shape[len(leading) :]
    if shape == array.shape:
        return array
    if isinstance(array, Array):  # as a CUDA tensor becomes; a pad compiles in a fraction of a tally's time
        return jnp.pad(
            array,
            [(0, new - old) for new, old in zip(shape, array.shape, strict=True)],
            constant_values=filler,
        )
    grown = aligned_empty(shape, array.dtype)
    own = tuple(map(slice, array.shape[: len(leading)]))
    grown[own] = array
    for axis in range(len(leading)):
        grown[(*own[:axis], slice(array.shape[axis], None))] = filler
    return grown
