"""For each of JAX's operations, the axes along which it treats every index alike and apart from the rest."""

import math
from collections.abc import Collection, Sequence

from jax.extend.core import JaxprEqn

# For each such axis of the result, the operands that run along it, each with its own axis. Every index of
# the result reads the whole of any other operand.
Alignment = dict[int, dict[int, int]]
Shape = tuple[int, ...]

_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp clz complex conj
    convert_element_type copy cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt imag integer_pow
    is_finite le log log1p logistic lt max min mul ne neg not or population_count pow real rem round rsqrt
    select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient
    sub tan tanh xor
""".split()  # noqa: SIM905
# These keep the rank, and work along the axes in the named parameter.
_ALONG = {
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp", "split"), "axis"),
    **dict.fromkeys(("concatenate", "sort"), "dimension"),
    "rev": "dimensions",
}
# These remove the axes in the named parameter.
_REMOVING = {
    **dict.fromkeys((f"reduce_{kind}" for kind in ("sum", "prod", "max", "min", "and", "or")), "axes"),
    **dict.fromkeys(("argmax", "argmin"), "axes"),
    **dict.fromkeys(("reduce", "squeeze"), "dimensions"),
    "unstack": "axis",
}


def alignment(equation: JaxprEqn) -> Alignment:
    """Empty for an operation that is not known here."""
    name, given = equation.primitive.name, equation.params
    shapes: list[Shape] = [getattr(operand.aval, "shape", ()) for operand in equation.invars]
    shape: Shape = getattr(equation.outvars[0].aval, "shape", ())

    def in_place(axes: Collection[int]) -> Alignment:
        return {a: {n: a for n, own in enumerate(shapes) if own[a : a + 1] == shape[a : a + 1]} for a in axes}

    def moved(pairs: Collection[tuple[int, int]]) -> Alignment:
        return {new: {n: old for n, own in enumerate(shapes) if own} for new, old in pairs}

    if name in _ELEMENTWISE:
        return in_place(range(len(shape)))
    if name in _ALONG:
        return in_place(_others(shape, given[_ALONG[name]]))
    if name in _REMOVING:
        return moved(list(enumerate(_others(shapes[0], given[_REMOVING[name]]))))
    match name:
        case "slice" | "dynamic_slice" | "tile":
            return in_place([axis for axis, size in enumerate(shape) if size == shapes[0][axis]])
        case "pad":
            return in_place([axis for axis, pads in enumerate(given["padding_config"]) if not any(pads)])
        case "stack":
            return moved([(new, old) for old, new in enumerate(_others(shape, given["axis"]))])
        case "transpose":
            return moved(list(enumerate(given["permutation"])))
        case "broadcast_in_dim":
            kept = enumerate(given["broadcast_dimensions"])
            repeated: Alignment = {axis: {} for axis in range(len(shape))}
            return repeated | moved([(new, old) for old, new in kept if shapes[0][old] == shape[new]])
        case "reshape" if given["dimensions"] is None:
            old = {(math.prod(shapes[0][:axis]), size): axis for axis, size in enumerate(shapes[0])}
            new = {(math.prod(shape[:axis]), size): axis for axis, size in enumerate(shape)}
            return moved([(new[place], old[place]) for place in old.keys() & new.keys()])
        case "dot_general":
            contracted, batch = given["dimension_numbers"]
            paired = [dict(enumerate(axes)) for axes in zip(*batch, strict=True)]
            free = [{n: axis} for n in (0, 1) for axis in _others(shapes[n], [*contracted[n], *batch[n]])]
            return dict(enumerate(paired + free))
        case "conv_general_dilated" if given["batch_group_count"] == 1:
            numbers = given["dimension_numbers"]
            return {numbers.out_spec[0]: {0: numbers.lhs_spec[0]}}
        case "gather":
            return _of_gather(equation, shapes[0], shape)
    return {}


def _of_gather(equation: JaxprEqn, source: Shape, shape: Shape) -> Alignment:
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    paired = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    aligned = {
        new: {1: old} | ({0: paired[old]} if old in paired else {})
        for old, new in enumerate(_others(shape, numbers.offset_dims))
    }
    sliced = _others(source, [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
    return aligned | {
        new: {0: old}
        for new, old in zip(numbers.offset_dims, sliced, strict=True)
        if sizes[old] == source[old] and old not in numbers.start_index_map
    }


def _others(shape: Shape, axes: int | Sequence[int]) -> list[int]:
    named = axes if isinstance(axes, Sequence) else [axes]
    return [axis for axis in range(len(shape)) if axis not in named]
