"""What the evaluation loop needs from a benchmark."""

import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax import Array

from jaxeval.forecast import Forecast
from jaxeval.results.report import Report

Tree = Any  # a pytree of arrays, whose structure is the scorer's own


class Scores(NamedTuple):
    """One batch's results. All but `additive` have a leading axis of scenes.

    Attributes:
        additive: A pytree with `merge` that a `psum` adds rightly, or None.
        samples: Whatever has to be kept to the end, such as the scores behind mAP, or None.
        faults: `[S, A]` masks of the agents that make a strict run fail, by what is wrong with them.
        per_agent: `[S, A]` values by key, NaN for none.
    """

    additive: Tree
    samples: Tree
    faults: dict[str, Array]
    per_agent: dict[str, Array]


class Needs(NamedTuple):
    """Whom and what a scorer reads.

    Attributes:
        multi_agent: It also scores agents with `Role.SECONDARY`.
        joint: It scores a scene's agents together.
        context: It reads the truth of unscored agents.
        neighbours: It reads forecasts for unscored agents.
        maps: It reads the maps.
        stride: It reads every n-th step alone, so a forecast may hold just those.
        packs: It also takes a `PackedBatch`, and then `[N]` stands for `[S, A]` everywhere.
    """

    multi_agent: bool = False
    joint: bool = False
    context: bool = False
    neighbours: bool = False
    maps: bool = False
    stride: int = 1
    packs: bool = False


class Scorer(typing.Protocol):
    """A hashable value. `score` is compiled; the other methods run on the host."""

    @property
    def needs(self) -> Needs: ...

    def inputs(self, batch: Any) -> Tree:
        """The `[S, ...]` arrays that `score` needs, from a `Batch`."""

    def empty(self, modes: int) -> Tree:
        """The identity of `Scores.additive`."""

    def score(self, forecast: Forecast, inputs: Tree) -> Scores: ...

    def report(self, additive: Tree, samples: Sequence[Tree]) -> tuple[Report, int]:
        """The report, its `fields` naming the protocol alone, and the number of agents that were seen."""
