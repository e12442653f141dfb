"""The additive state that turns per-agent errors into a report."""

import dataclasses
import functools
import sys
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.metrics.fusion import stored
from jaxeval.metrics.inputs import broadcasting
from jaxeval.metrics.masked import Masked
from jaxeval.metrics.sharding import by_first_axis
from jaxeval.protocols import saved
from jaxeval.protocols.packing import NUMBERING_RULE
from jaxeval.protocols.scenes import Padded, Scenes
from jaxeval.protocols.sums import Count, Sum
from jaxeval.protocols.totals import totals
from jaxeval.results.report import ALL, Column, Members, Report, Row

NON_FINITE = "non_finite_agents"
INVALID_PROBS = "agents_with_invalid_probabilities"
LEFT_OUT = "agents_not_valid_at_the_horizon"
COARSE = "agents_with_coarse_positions"
INVALID_SCALES = "agents_with_invalid_scales"
MISNUMBERED = "agents_in_misnumbered_scenes"
CROWDED = "agents_in_scenes_beyond_max_agents"
OWN_WORLDS = "agents_with_worlds_of_their_own"
# A kernel cannot raise, so it counts these faults and the report refuses them.
REFUSALS = {
    COARSE: "are so far from the origin that float32, or a narrower type, cannot show their errors: "
    "keep positions in float64 and call jaxeval.recentre before jit or a cast narrows them, "
    "with scene= if the agents are packed",
    INVALID_SCALES: "have scales that are not positive and finite: apply exp or softplus to raw outputs",
    MISNUMBERED: f"have a scene number that is out of place: {NUMBERING_RULE}",
    CROWDED: "are in scenes too large for the search for collisions: give a larger max_agents",
    OWN_WORLDS: "differ from their scene's first in probs or mode_valid, which in a joint protocol belong to "
    "the scene's worlds: give all of a scene's agents the same, or give one row for each scene",
}


class Measurements(NamedTuple):
    """A batch's results before they are added up.

    Attributes:
        scored: `[..., A]` the agents with a valid step.
        metrics: By key: `[..., A]` for a metric over agents, `[...]` for one over scenes. If the
            agents are packed, both are `[N]`, and each scored agent has its scene's value.
        counters: `[..., A]` whole numbers by name, 0 for padding.
        by_step: `[..., A, T]` distances, if the protocol reports them.
        scenes: Which agents share a scene.
    """

    scored: Array
    metrics: dict[str, Masked]
    counters: dict[str, Array]
    by_step: Masked | None
    scenes: Scenes = Padded()


@dataclasses.dataclass(frozen=True)
class TallyLayout:
    """What each entry of a tally's `[rows, entries]` arrays stands for.

    Rows are everything, then each label of each slicing. Entries are the columns, the curve's steps,
    the scenes, the agents and the counters.

    Attributes:
        optional: Pairs of a key and a counter. The key is reported only once one of them has counted
            something, because it needs an input that callers may leave out.
    """

    fields: tuple[tuple[str, str], ...]
    modes: int
    dt: float
    columns: tuple[Column, ...]
    curve_steps: int
    counters: tuple[str, ...]
    optional: tuple[tuple[str, str], ...]
    slices: tuple[tuple[str, tuple[str, ...]], ...]

    @functools.cached_property
    def rows(self) -> list[tuple[str, Members | None]]:
        """Each row's name, and who is in it if it is a slice."""
        slices = (Members(name, label) for name, labels in self.slices for label in labels)
        return [(ALL, None), *((f"{members.key}/{members.label}", members) for members in slices)]

    @property
    def means(self) -> int:
        return len(self.columns) + self.curve_steps

    @functools.cached_property
    def format_1_counts(self) -> int:
        return self.means + 2 + len(set(self.counters) - set(REFUSALS))

    def describe(self) -> str:
        fields = "|".join(f"{name}:{value}" for name, value in self.fields)
        slices = f" by {dict(self.slices)}" if self.slices else ""
        return f"{fields} with {self.modes} modes{slices}{' and errors by step' if self.curve_steps else ''}"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Tally:
    """Sums and counts, as an immutable pytree of four small arrays.

    Get one from a protocol's `empty` or `tally`. Combine them with `merge`, or across devices with a
    plain `psum`. Division comes last, so batch size, padding and order change nothing.
    """

    sums: Sum
    counts: Count
    layout: TallyLayout = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        if "flax.serialization" in sys.modules:  # importing it here would slow every start
            _register_with_flax()
        # A pytree checkpoint of format 1 lacks the last counts, which are those of the refusals.
        if getattr(getattr(self.counts, "high", None), "shape", ())[-1:] == (self.layout.format_1_counts,):
            added = self.layout.means + 2 + len(self.layout.counters) - self.layout.format_1_counts
            widths = [*[(0, 0)] * (self.counts.high.ndim - 1), (0, added)]
            object.__setattr__(self, "counts", Count(*(jnp.pad(words, widths) for words in self.counts)))

    @classmethod
    def empty(cls, layout: TallyLayout) -> "Tally":
        """A tally of no agents. Users get one from `Protocol.empty`."""
        rows, counted = len(layout.rows), layout.means + 2 + len(layout.counters)
        sums = Sum(*(jax.device_put(np.zeros((rows, layout.means), np.float32)) for _ in range(2)))
        return cls(
            sums, Count(*(jax.device_put(np.zeros((rows, counted), np.int32)) for _ in range(2))), layout
        )

    @classmethod
    @broadcasting
    def of(cls, layout: TallyLayout, measured: Measurements, groups: Mapping[str, Array]) -> "Tally":
        """Adds up one batch. A scene counts, whole, in each slice that has one of its scored agents."""
        groups = by_first_axis(dict(groups))
        labelled = [jnp.ones_like(measured.scored)[None]]
        for name, labels in layout.slices:
            labelled.append(groups[name] == np.arange(len(labels)).reshape(-1, *[1] * groups[name].ndim))
        in_row, scenes, scored = jnp.concatenate(labelled), measured.scenes, measured.scored
        means = [_summand(column, measured) for column in layout.columns]
        sums, counts = totals(
            means,
            measured.by_step,
            [scored, *(measured.counters[name] for name in layout.counters)],
            agent_rows=in_row,
            scene_rows=scenes.counted_once(in_row, scored),
            over_scenes=[column.over == "scenes" for column in layout.columns],
        )
        return cls(sums, Count.of(counts), layout)

    def merge(self, other: "Tally") -> "Tally":
        """Returns the tally of both. They must come from the same protocol, modes and steps."""
        if self.layout != other.layout:
            raise InputError(
                f"cannot merge a tally of {self.layout.describe()} with one of {other.layout.describe()}"
            )
        if self.sums.high.shape != other.sums.high.shape:
            raise InputError(
                f"cannot merge tallies of shapes {self.sums.high.shape} and {other.sums.high.shape}"
            )
        return _merge(self, other)

    def compute(self) -> dict[str, float]:
        """Each metric's mean over all the agents or scenes, by its key."""
        return dict(self.report().rows[ALL].metrics)

    def counter(self, name: str) -> int:
        """One of the report's counters, such as "non_finite_agents", over everything."""
        entry = self.layout.counters.index(name) - len(self.layout.counters)
        return int(self.counts.total()[..., 0, entry].sum())

    def counting(self, name: str, more: Array) -> "Tally":
        """This tally with `more` added to a counter."""
        entry = self.layout.counters.index(name) - len(self.layout.counters)
        added = Count.of(jnp.zeros_like(self.counts.low).at[0, entry].set(more))
        return dataclasses.replace(self, counts=self.counts.plus(added))

    def scalars(self, prefix: str = "") -> dict[str, float]:
        """A flat dict for any logger: means, counts and counters, with slices as "slicing/label/key"."""
        return {
            f"{prefix}{'' if name == ALL else name + '/'}{key}": value
            for name, row in self.report().rows.items()
            for key, value in {
                **row.metrics,
                "scenes": row.scenes,
                "agents": row.agents,
                **row.counters,
            }.items()
        }

    def report(self) -> Report:
        """The means with their counts, units, slices and signature. Stacked tallies are summed."""
        layout, (sums, counts) = self.layout, jax.device_get((self.sums, self.counts))
        stacked = tuple(range(sums.high.ndim - 2))
        total, count = sums.total().sum(stacked), counts.total().sum(stacked)
        with np.errstate(invalid="ignore"):
            mean = total / count[:, : layout.means]
        roots = [index for index, column in enumerate(layout.columns) if column.is_root_mean_square]
        mean[:, roots] = np.sqrt(mean[:, roots])
        names = [
            *(column.key for column in layout.columns),
            *range(layout.curve_steps + 2),
            *layout.counters,
        ]
        counted = dict(zip(names, count[0], strict=True))
        for name, fault in REFUSALS.items():
            if counted.get(name):
                raise InputError(f"{counted[name]} agents {fault}")
        absent = {key for key, counter in layout.optional if not counted[key] and not counted.get(counter)}
        shown = {index: column for index, column in enumerate(layout.columns) if column.key not in absent}
        rows = {}
        for (name, members), means, numbers in zip(layout.rows, mean.tolist(), count.tolist(), strict=True):
            scenes, agents, *counters = numbers[layout.means :]
            rows[name] = Row(
                scenes,
                agents,
                metrics={column.key: means[index] for index, column in shown.items()},
                counts={column.key: numbers[index] for index, column in shown.items()},
                counters={
                    key: n for key, n in zip(layout.counters, counters, strict=True) if key not in REFUSALS
                },
                error_by_step=means[len(layout.columns) :],
                members=members,
            )
        return Report(dict(layout.fields), list(shown.values()), rows, dt=layout.dt, modes=layout.modes)

    def save(self, path: StrPath) -> None:
        """Writes an .npz file that `restore` reads. Any pytree checkpointer works too."""
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, **_state(self))

    def restore(self, path: StrPath) -> "Tally":
        """The saved tally, which must be of this one's kind: `protocol.empty(...).restore(path)`."""
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                state = dict(arrays)
        except (ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a saved tally ({error})") from error
        return _restored(self, state, str(path))


def _state(tally: Tally) -> saved.State:
    return saved.state_of(tally.sums, tally.counts, tally.layout.describe(), tally.layout.counters)


def _restored(template: Tally, state: saved.State, source: str = "the checkpoint") -> Tally:
    return Tally(
        *saved.read(state, template.layout.describe(), template.layout.counters, source), template.layout
    )


@functools.cache
def _register_with_flax() -> None:
    sys.modules["flax.serialization"].register_serialization_state(Tally, _state, _restored)


@jax.jit
def _merge(left: Tally, right: Tally) -> Tally:
    return Tally(stored(left.sums.plus(right.sums)), stored(left.counts.plus(right.counts)), left.layout)


def _summand(column: Column, measured: Measurements) -> Masked:
    """A column's value for each agent."""
    metric, agents = measured.metrics[column.key], measured.scored.shape
    if metric.value.ndim < len(agents):
        metric = jax.tree.map(lambda array: jnp.broadcast_to(array[..., None], agents), metric)
    return Masked(metric.value**2, metric.valid) if column.is_root_mean_square else metric
