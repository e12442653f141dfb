"""A protocol: a benchmark's rules, with the functions that apply them to arrays."""

import dataclasses
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxeval import registry
from jaxeval.data.records import ProtocolRecord
from jaxeval.errors import InputError
from jaxeval.metrics.displacement import ModeMask, Modes, Path, StepMask
from jaxeval.metrics.heading import Angles
from jaxeval.metrics.inputs import as_mask, broadcasting, on_host
from jaxeval.metrics.likelihood import Probs
from jaxeval.metrics.off_road import Area
from jaxeval.metrics.sharding import by_first_axis
from jaxeval.protocols import plan
from jaxeval.protocols.arguments import Labels, checked_groups, checked_inputs
from jaxeval.protocols.large_batches import in_blocks
from jaxeval.protocols.measures import MEASURES, reads_map
from jaxeval.protocols.ragged import in_common_shape
from jaxeval.protocols.rules import Rules
from jaxeval.protocols.selection import Inputs
from jaxeval.protocols.tally import INVALID_PROBS, INVALID_SCALES, OWN_WORLDS, REFUSALS, Measurements, Tally

_JOINT_ONLY = ("worlds", "actor_collisions", "world_ade_at_min_fde")


@dataclasses.dataclass(frozen=True)
class Protocol(Rules):
    """A benchmark's way of scoring, as a frozen, hashable value.

    Get one from `jaxeval.protocol`, or make your own, as in `Protocol("mine", metrics=("min_fde",))`. Its
    fields are those of `jaxeval.protocols.rules.Rules`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.metrics:
            if name not in MEASURES:
                raise InputError(f"unknown metric {name!r}: choose from {', '.join(MEASURES)}")
            if name in _JOINT_ONLY and not self.joint:
                raise InputError(f"metric {name} scores whole worlds, and needs joint=True")

    def replace(self, **changes: Any) -> "Protocol":
        """Returns a protocol with these fields changed. Its signature shows each change."""
        fields = [field.name for field in dataclasses.fields(self)]
        if unknown := [name for name in changes if name not in fields]:
            raise InputError(f"a protocol has no field {unknown[0]}: choose from {', '.join(fields)}")
        return dataclasses.replace(self, **changes)

    def with_metrics(self, *metrics: str) -> "Protocol":
        """Returns a protocol that also reports these metrics, such as "kde_nll" or "collision_rate"."""
        optional = {name for name in metrics if name in MEASURES and MEASURES[name].needs}
        return self.replace(metrics=self.metrics + metrics, asked_for=self.asked_for | optional)

    def by(self, **slices: Sequence[str]) -> "Protocol":
        """Returns a protocol that also reports slices, given the names of each slicing's labels.

        After `by(kind=["car", "bike"])`, `tally` takes `groups={"kind": labels}`, where 0 is a car and 1 a
        bike.
        """
        return self.replace(slices=dict(self.slices) | slices)

    @property
    def signature(self) -> str:
        """The protocol's part of a report's signature."""
        return "|".join(f"{name}:{value}" for name, value in plan.signature_fields(self).items())

    def empty(self, *, modes: int, steps: int) -> Tally:
        """An empty tally for forecasts of this many modes and steps, from which to start merging."""
        return Tally.empty(plan.layout(self, modes, steps))

    def tally(
        self,
        pred: Modes,
        target: Path,
        valid: StepMask | None = None,
        *,
        probs: Probs | None = None,
        mode_valid: ModeMask | None = None,
        groups: Mapping[str, Labels] | Labels | None = None,
        last_position: Float[ArrayLike, "*batch 2"] | None = None,
        headings: Float[ArrayLike, "*batch K T"] | None = None,
        target_headings: Angles | None = None,
        target_valid: StepMask | None = None,
        scales: Modes | None = None,
        drivable: Area | None = None,
        scene: Int[ArrayLike, " N"] | None = None,
        max_agents: int | None = None,
    ) -> Tally:
        """Scores one batch of scenes, each of A agents, or N packed agents.

        An agent with a value that is not finite at a valid step, or with no mode, has NaN errors, misses,
        and is counted. Probabilities that are not probabilities, and scales that are not positive, are
        refused. Under `jit` or on an accelerator the values cannot be checked at once, so the agent's
        metrics are all NaN. The report then counts such probabilities, and refuses such scales.

        Args:
            pred: `[..., A, K, T, 2]` the forecasts.
            target: `[..., A, T, 2]` the truth.
            valid: `[..., A, T]`, True at the scored steps of scored agents.
            probs: `[..., A, K]` the modes' probabilities, or `[..., K]` for a joint protocol.
            mode_valid: Shaped as `probs`, True for the modes that exist.
            groups: `[..., A]` integer labels for each of `slices`, by name; or one array for one slicing.
            last_position: `[..., A, 2]` the last observed position. Heading errors need it.
            headings: `[..., A, K, T]` predicted orientations in radians.
            target_headings: `[..., A, T]` recorded orientations in radians.
            target_valid: `[..., A, T]` where the truth is known, unscored neighbours included.
            scales: Shaped as `pred`, for the Gaussian and Laplace likelihoods.
            drivable: For "off_road": a batch's `drivable`, or `Drivable(edges [..., E, 2, 2], valid)`.
            scene: `[N]` integers that do not decrease, for agents that are packed end to end. `[N]` then
                replaces `[..., A]` in every shape. What belongs to a scene may have a row for each agent
                or for each scene.
            max_agents: For collisions under `jit`, the most packed agents in a scene, if that is over 256.

        Examples:
            >>> tally = protocol("eth_ucy").tally([[[[[3.0, 4.0]]]]], [[[[0.0, 0.0]]]])
            >>> tally.compute()
            {'ADE': 5.0, 'FDE': 5.0, 'MSE': 25.0}
        """
        inputs = checked_inputs(
            self,
            pred,
            target,
            valid,
            probs=probs,
            mode_valid=mode_valid,
            last_position=last_position,
            headings=headings,
            target_headings=target_headings,
            target_valid=target_valid,
            scales=scales,
            drivable=drivable,
            scene=scene,
            max_agents=max_agents,
        )
        labels = checked_groups(self, groups, inputs.target.shape[:-2])
        if not isinstance(pred, Array):  # JAX's own arrays may be sharded, and their users keep shapes fixed
            inputs, labels = in_common_shape(self, inputs, labels)
        tally = _tally(self, inputs, labels)
        self._refuse_values(inputs, tally.counts.low, tally.layout.counters, tally.counter)
        return tally

    def measure(
        self,
        pred: Modes,
        target: Path,
        valid: StepMask | None = None,
        *,
        drivable: Area | None = None,
        max_agents: int | None = None,
        **arrays: ArrayLike | None,
    ) -> Measurements:
        """Returns each agent's values, which `tally` would add up. It takes the same arguments but `groups`.

        The result's `metrics[key]` is a `Masked`: `[..., A]` for a metric over agents, and `[...]` for one
        over scenes.
        """
        inputs = checked_inputs(self, pred, target, valid, drivable=drivable, max_agents=max_agents, **arrays)
        measured = _measure(self, inputs)
        counters = measured.counters
        self._refuse_values(inputs, measured.scored, counters, lambda name: np.asarray(counters[name]).sum())
        return measured

    @property
    def reads_map(self) -> bool:
        """Whether one of its metrics needs the drivable area."""
        return reads_map(self)

    @property
    def probability_rule(self) -> str:
        """What probabilities must be, for messages."""
        return {
            "normalised": "they must lie in [0, 1] and sum to 1 (apply softmax to logits)",
            "weights": "they must lie in [0, 1] and not all be 0 (apply softmax to logits)",
            "scores": "they must be finite",
        }[self.probabilities]

    def _refuse_values(
        self, inputs: Inputs, result: Array, counters: Container[str], count: Callable[[str], int]
    ) -> None:
        """Raises for what the kernel counted in an array that came from the host."""
        if isinstance(result, jax.core.Tracer):
            return
        if isinstance(inputs.pred, np.ndarray) and on_host(result):
            result.block_until_ready()  # it may read the caller's buffer in place, which may be refilled
        for name, array, fault in (
            (INVALID_PROBS, inputs.probs, f"have invalid probs: {self.probability_rule}"),
            (INVALID_SCALES, inputs.scales, REFUSALS[INVALID_SCALES]),
            (
                OWN_WORLDS,
                inputs.probs if inputs.mode_valid is None else inputs.mode_valid,
                REFUSALS[OWN_WORLDS],
            ),
        ):
            if array is not None and name in counters and on_host(array) and (agents := count(name)):
                raise InputError(f"{agents} agents {fault}")


def protocol(name: str, **changes: Any) -> Protocol:
    """Returns a benchmark's protocol by its name, with any fields changed.

    The names are "eth_ucy", "trajnetpp", "av1", "av2", "av2_multi_agent", "nuscenes" and "unitraj", and any
    that were registered.

    Examples:
        >>> protocol("av2", miss_threshold_m=1).signature.split("|")[0]
        'protocol:av2(miss_threshold_m=1.0)'
    """
    record = registry.get(ProtocolRecord, name)
    if not record.rules:
        raise InputError(
            f"{name} is not scored by a tally: give prepared data to jaxeval.evaluate(..., protocol={name!r})"
            + (f", or arrays to {record.for_arrays}" if record.for_arrays else "")
        )
    return Protocol(name, **record.rules).replace(**changes)  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=0)
@broadcasting
def _measure(rules: Protocol, inputs: Inputs) -> Measurements:
    masks = {name: getattr(inputs, name) for name in ("mode_valid", "target_valid")}
    inputs = inputs._replace(
        valid=as_mask(inputs.valid, inputs.target.shape[:-1]),
        **{name: mask.astype(bool) for name, mask in masks.items() if mask is not None},
    )
    return plan.apply_rules(rules, by_first_axis(inputs))


@functools.partial(jax.jit, static_argnums=0)
def _tally(rules: Protocol, inputs: Inputs, groups: dict[str, Array]) -> Tally:
    inputs = jax.lax.stop_gradient(inputs)  # so that a tally inside `grad` costs what it does outside
    layout = plan.layout(rules, *inputs.pred.shape[-3:-1])
    compares = any(MEASURES[name].pairs and not MEASURES[name].needs for name in rules.metrics)
    keeps_paths = (
        compares or rules.by_step or inputs.last_position is not None or inputs.target_valid is not None
    )
    return in_blocks(
        lambda part, labels: Tally.of(layout, _measure(rules, part), labels),
        inputs,
        groups,
        keeps_paths=keeps_paths,
    )
