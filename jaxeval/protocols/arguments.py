"""From the arguments of a protocol's `tally` to the checked arrays that its kernel takes."""

from collections.abc import Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from jaxeval.drivable.edges import Drivable
from jaxeval.errors import InputError
from jaxeval.metrics.displacement import Modes, Path, StepMask
from jaxeval.metrics.inputs import as_array, check_shape, checked_paths, mode_shape, narrowed
from jaxeval.metrics.off_road import Area, area_positions, checked_area, with_positions
from jaxeval.protocols.measures import compares_agents, reads_map
from jaxeval.protocols.packing import packed
from jaxeval.protocols.rules import Rules
from jaxeval.protocols.scenes import Packed
from jaxeval.protocols.selection import Inputs

Labels = Int[ArrayLike, "*batch A"]


def checked_inputs(
    rules: Rules,
    pred: Modes,
    target: Path,
    valid: StepMask | None,
    *,
    drivable: Area | None,
    max_agents: int | None,
    scene: ArrayLike | None = None,
    **arrays: ArrayLike | None,
) -> Inputs:
    pred, target, valid = checked_paths(pred, target, valid, modes=True, agents=True)
    if (coordinates := pred.shape[-1]) != rules.dimensions:
        raise InputError(
            f"pred has shape {pred.shape}, but protocol {rules.name} reads {rules.dimensions} coordinates: "
            f"give the positions alone, with any angle as headings, or set dimensions={coordinates} "
            "if all of them are lengths"
        )
    inputs = Inputs(pred, target, cast(Array, valid))  # the kernel fills in `valid`
    inputs = inputs.with_arrays({name: as_array(array) for name, array in arrays.items()})
    if drivable is not None and reads_map(rules):
        scenes = pred.shape[:-4] if scene is None else _scenes_of(drivable)
        inputs = inputs._replace(drivable=checked_area(drivable, (*scenes, *pred.shape[-4:])))
    if scene is not None:
        inputs = _packed(rules, inputs, as_array(scene), max_agents)
    per_mode = mode_shape(pred, joint=rules.joint and scene is None)
    expected = {
        "probs": per_mode,
        "mode_valid": per_mode,
        "last_position": target.shape[:-2] + target.shape[-1:],
        "headings": pred.shape[:-1],
        "target_headings": target.shape[:-1],
        "target_valid": target.shape[:-1],
        "scales": pred.shape,
    }
    for name, shape in expected.items():
        check_shape(name, getattr(inputs, name), shape, f"pred of shape {pred.shape}")
    return _recentred(rules, inputs)


def checked_groups(
    rules: Rules, groups: Mapping[str, Labels] | Labels | None, agents: tuple[int, ...]
) -> dict[str, Array]:
    names = [name for name, _ in rules.slices]
    if not isinstance(groups, Mapping):
        groups = {} if groups is None else {names[0] if len(names) == 1 else "groups": groups}
    if set(groups) != set(names):
        raise InputError(
            f"groups has {sorted(groups)}, but the protocol slices by {names}: "
            "name each slicing's labels with protocol.by(name=[...]), and give groups for each"
        )
    arrays = {name: as_array(labels) for name, labels in groups.items()}
    for name, labels in arrays.items():
        check_shape(f"groups[{name!r}]", labels, agents, "one label for each agent")
        if labels.dtype.kind not in "iub":
            raise InputError(f"groups[{name!r}] must hold integers that index its labels, not {labels.dtype}")
    return arrays


def _scenes_of(area: Area) -> tuple[int, ...]:
    """The length of the area's first axis. `checked_area` refuses a value that is not an area."""
    return np.shape(area.edges if isinstance(area, Drivable) else getattr(area, "district", ()))[:1]


def _packed(rules: Rules, inputs: Inputs, scene: Array, max_agents: int | None) -> Inputs:
    """With its scenes, and with a row for each agent where the caller gave one for each scene."""
    worlds = {name: getattr(inputs, name) for name in ("probs", "mode_valid") if rules.joint}
    rows = {name: len(array) for name, array in worlds.items() if array is not None and array.ndim == 2}
    if inputs.drivable is not None:
        rows["drivable"] = len(area_positions(inputs.drivable))
    # With as many rows as agents, `probs` are taken as the agents', who must then agree. Maps cannot be
    # checked so.
    rows = {name: count for name, count in rows.items() if count != len(inputs.pred) or name == "drivable"}
    if len(set(rows.values())) > 1:
        raise InputError(f"these arrays have different numbers of scenes: {rows}")
    scenes, row = packed(scene, inputs.pred.shape, min(rows.values(), default=None), max_agents)

    def spread(array: ArrayLike) -> Array:
        return (as_array(array) if isinstance(row, np.ndarray) else jnp.asarray(array))[row]

    return inputs._replace(
        scenes=scenes, **{name: jax.tree.map(spread, getattr(inputs, name)) for name in rows}
    )


def _recentred(rules: Rules, inputs: Inputs) -> Inputs:
    """Agents that are compared with each other, or with one map, share an origin."""
    target, area, scenes = inputs.target, inputs.drivable, inputs.scenes
    together = area is not None or compares_agents(rules)
    scene = scenes.index if together and isinstance(scenes, Packed) else None
    shared_axes = 3 if together and scene is None else 2
    pred, target, last, road = narrowed(
        [inputs.pred, target, inputs.last_position, area and area_positions(area)],
        target,
        inputs.valid,
        own_axes=target.ndim - shared_axes,
        scene=scene,
        strict=True,
    )
    area = area and with_positions(area, road)
    return inputs._replace(pred=pred, target=target, last_position=last, drivable=area)
