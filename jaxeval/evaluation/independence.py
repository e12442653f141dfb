"""Proves from a predictor's trace that it forecasts each agent from that agent's own history alone.

Such a predictor needs neither scenes nor padding, nor the agents that are not scored. Whatever is not
understood here counts as mixing the agents, so a doubt costs only speed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxeval.evaluation.alignment import alignment

_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_MOST_PASSES = 8  # over a loop's body, until what it carries has settled


class Own(NamedTuple):
    """Each index along `axis` depends on one agent's `fields` alone, and in the same way for every agent."""

    axis: int
    fields: frozenset[str]


class Common(NamedTuple):
    """It depends on no scene, and repeats one value along the `uniform` axes."""

    uniform: frozenset[int] = frozenset()


Flow = Own | Common | None  # None may depend on anything


def fields_read(jaxpr: Jaxpr, inputs: Sequence[Flow], agent_axis: int) -> frozenset[str] | None:
    """The fields that the outputs read, if each is an agent's own along this axis. Otherwise None."""
    outputs = _through(jaxpr, inputs)
    if not all(_runs_along(flow, agent_axis) for flow in outputs):
        return None
    return _fields_of(outputs)


def _through(jaxpr: Jaxpr, inputs: Sequence[Flow]) -> list[Flow]:
    flows: dict[Var, Flow] = dict.fromkeys(jaxpr.constvars, Common())
    flows.update(zip(jaxpr.invars, inputs, strict=True))

    def of(variables: Sequence[Var | Literal]) -> list[Flow]:
        return [Common() if isinstance(variable, Literal) else flows[variable] for variable in variables]

    for equation in jaxpr.eqns:
        if equation.outvars:
            flows.update(zip(equation.outvars, _results(equation, of(equation.invars)), strict=True))
    return of(jaxpr.outvars)


def _results(equation: JaxprEqn, operands: list[Flow]) -> list[Flow]:
    name = equation.primitive.name
    if name == "scan":
        return _of_scan(equation, operands)
    if name in _CALLS:
        body = equation.params[_CALLS[name]]
        return _through(getattr(body, "jaxpr", body), operands)
    result: Flow = None
    kept = [
        axis
        for axis, along in alignment(equation).items()
        if all(
            _runs_along(flow, along[n]) if n in along else isinstance(flow, Common)
            for n, flow in enumerate(operands)
        )
    ]
    if all(isinstance(flow, Common) for flow in operands):
        result = Common(frozenset(kept))
    elif kept:
        result = Own(kept[0], _fields_of(operands))
    return [result] * len(equation.outvars)


def _of_scan(equation: JaxprEqn, operands: list[Flow]) -> list[Flow]:
    """The operands are constants, carried values and sequences, and the results are the latter two."""
    body = equation.params["jaxpr"]
    body = getattr(body, "jaxpr", body)
    whole, carried = _same_ranks(equation.invars, body.invars), _same_ranks(equation.outvars, body.outvars)
    constants, carry = operands[: whole - carried], operands[whole - carried : whole]
    items = [_shifted(flow, -1) for flow in operands[whole:]]
    for _ in range(_MOST_PASSES):
        results = _through(body, [*constants, *carry, *items])
        if (joined := list(map(_joined, carry, results))) == carry:
            return [*carry, *(_shifted(flow, 1) for flow in results[carried:])]
        carry = joined
    return [None] * len(equation.outvars)


def _same_ranks(outer: Sequence[Var | Literal], inner: Sequence[Var | Literal]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))  # type: ignore[attr-defined]


def _shifted(flow: Flow, by: int) -> Flow:
    """With the first axis taken away, or with a new one."""
    if isinstance(flow, Common):
        return Common(frozenset(axis + by for axis in flow.uniform if axis + by >= 0))
    return None if flow is None or flow.axis + by < 0 else flow._replace(axis=flow.axis + by)


def _joined(one: Flow, other: Flow) -> Flow:
    """What holds of a value that may be either."""
    if isinstance(one, Common) and isinstance(other, Common):
        return Common(one.uniform & other.uniform)
    own = one if isinstance(one, Own) else other
    if isinstance(own, Own) and _runs_along(one, own.axis) and _runs_along(other, own.axis):
        return Own(own.axis, _fields_of([one, other]))
    return None


def _runs_along(flow: Flow, axis: int) -> bool:
    return flow is not None and (flow.axis == axis if isinstance(flow, Own) else axis in flow.uniform)


def _fields_of(flows: Sequence[Flow]) -> frozenset[str]:
    return frozenset().union(*(flow.fields for flow in flows if isinstance(flow, Own)))
