"""The set-up that `evaluate`, `predict`, `latency` and the pictures share."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxeval.data.predictions.value import Predictions
from jaxeval.data.store.dataset import NO_CONTEXT, Dataset
from jaxeval.errors import InputError
from jaxeval.evaluation.folds import models_by_row
from jaxeval.evaluation.forecaster import Forecaster, forecaster
from jaxeval.evaluation.models import (
    Model,
    OneModel,
    check_expectations,
    declines_neighbours,
    needs_maps,
    reads_neighbours,
)
from jaxeval.scoring.choice import scorer_for


class Part(NamedTuple):
    """One model and the scenes that it forecasts. `row` is empty if those are all of the data's."""

    row: str
    model: OneModel
    data: Dataset
    source: Forecaster


class Run:
    """A model, or one for each fold, with its scorer and its view of the data.

    Attributes:
        models: By table row.
        scorer: For the protocol.
        reads_context: The scorer or a model reads the unscored agents.
        data: The view that is scored. With `context` it has every agent, whoever reads them.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        protocol: object = None,
        *,
        metrics: Sequence[str] | str = (),
        seed: int = 0,
        context: bool = False,
    ) -> None:
        self.models = models_by_row(model, data)
        joint = any(isinstance(one, Predictions) and one.joint for one in self.models.values())
        metrics = metrics.split(",") if isinstance(metrics, str) else metrics  # as --metrics takes them
        self.scorer = scorer_for(data.info, protocol, metrics, joint=joint)
        self._seed, self._context = seed, context or self.scorer.needs.context
        self.reads_context = self._context or any(map(reads_neighbours, self.models.values()))
        self.data = data.select(multi_agent=self.scorer.needs.multi_agent, context=self.reads_context)

    @functools.cached_property
    def parts(self) -> list[Part]:
        first, *others = self.models.values()
        if all(other is first for other in others):
            return [self._part("", first, self.data)]
        parts = [self._part(row, model, self.data.select(rows=[row])) for row, model in self.models.items()]
        if len({part.source.modes for part in parts}) > 1:
            counts = ", ".join(f"{part.source.modes} for {part.row}" for part in parts)
            raise InputError(f"one table needs the same number of modes in each fold, not {counts}")
        return parts

    @property
    def modes(self) -> int:
        return self.parts[0].source.modes

    @property
    def signature_fields(self) -> dict[str, str]:
        """The data's part of the signature. A predictor that declines neighbours may score otherwise."""
        fields = self.data.signature_fields(reads_context=self.reads_context)
        declined = not self._context and any(map(declines_neighbours, self.models.values()))
        return fields | NO_CONTEXT if declined else fields

    @property
    def way(self) -> str:
        """How the predictors were run, and why; empty for files."""
        rows: dict[str, list[str]] = {}
        for part in self.parts:
            rows.setdefault(part.source.way, []).append(part.row)
        if len(rows) == 1:
            return next(iter(rows))
        return "; ".join(f"for {', '.join(names)}, {way}" for way, names in rows.items() if way)

    def _part(self, row: str, model: OneModel, data: Dataset) -> Part:
        needs, wants_maps = self.scorer.needs, needs_maps(model)
        data = data.select(context=self._context or reads_neighbours(model))
        if wants_maps is False and not needs.maps:
            data = data.select(maps=False)
        with _naming(row):
            if wants_maps and not data.has_maps:
                raise InputError("the model needs maps: prepare the raw files with --maps or maps=True")
            if wants_maps and not data.has_polylines:
                raise InputError(f"the model needs maps, and {data.info.dataset} has only its drivable area")
            check_expectations(model, data.info)
            source = forecaster(model, data, seed=self._seed, needs=needs)
        return Part(row, model, data, source)


@contextlib.contextmanager
def _naming(row: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not row:
            raise
        raise InputError(f"fold {row}: {error}") from error
