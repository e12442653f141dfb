"""Leave-one-out: which model forecasts which rows, and that none is scored on what it was fitted on.

The data decides. Rows that it averages are folds, and its `test_scene` option names a single fold.
"""

import difflib
import re
from collections.abc import Mapping, Sequence

from jaxeval.data.predictions.value import Predictions
from jaxeval.data.scenes import Info
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.evaluation.models import Model, OneModel, RowNames, resolve, same_model, training_rows
from jaxeval.results.report import ALL

_ALIKE = 0.75  # one wrong letter in four


def fold_rows(data: Dataset) -> dict[str, str]:
    """Each table row that has scenes, by the name under which a model is given for it."""
    rows = data.info.rows
    if len(rows) == 1:
        return {data.info.options.get("test_scene") or rows[0]: rows[0]}
    return {row: row for row in rows if len(data.select(rows=[row]))}


def models_by_row(model: Model, data: Dataset) -> dict[str, OneModel]:
    """A mapping may hold more rows than the data, so that the same one serves each single fold."""
    folds = fold_rows(data)
    if callable(model) or not isinstance(model, Mapping):
        return dict.fromkeys(folds.values(), resolve(model))
    if missing := [name for name in folds if name not in model]:
        raise InputError(
            f"there is no model for the row {missing[0]}: the data has {', '.join(folds)}, "
            f"and the models are for {', '.join(map(str, model)) or 'none'}"
        )
    return {row: resolve(model[name]) for name, row in folds.items()}


def check_held_out(models: Mapping[str, OneModel], info: Info, trained_on: RowNames | None) -> None:
    """Refuses a model on a row that it was trained on, or on several folds if it does not say."""
    if info.options.get("split") in ("train", "val"):  # whoever names these wants no held-out score
        return
    given = training_rows(None, trained_on)
    for row, model in models.items():
        stated = training_rows(model, given)
        folds = [fold for fold in info.average if same_model(models.get(fold), model)]
        if stated is None and len(folds) > 1 and not isinstance(model, Predictions):
            raise InputError(
                f"{', '.join(folds)} are leave-one-out folds, and one predictor may have been trained on "
                "some of them: give a model for each, with {test_scene} in the flag or a mapping in Python, "
                "or say that it saw none of them with --trained_on=none or trained_on=()"
            )
        # Data with no split holds every part of its recordings, the training part too.
        whole = [info.dataset] if info.options.get("split") == "all" else []
        fold = [info.options["test_scene"]] if info.options.get("test_scene") else []
        _check_row([row, *fold, *whole], stated or (), info.rows)
        if given and len(folds) > 1 and not set(given) & set(info.rows):
            raise InputError(
                f"trained_on names {given[0]}, which is none of the rows {', '.join(info.rows)}: "
                "for a model that was trained on other data, give none"
            )


def _check_row(names: Sequence[str], stated: Sequence[str], rows: Sequence[str]) -> None:
    for row in names:
        if row in stated:
            raise InputError(
                f"the model was trained on {row}, so it cannot be scored there: choose the fold that it left "
                "out with --test_scene, or give a model for each with {test_scene} or a mapping"
            )
        for name in stated:
            if name not in rows and row != ALL and _may_mean(name, row):
                raise InputError(
                    f"trained_on names {name}, which looks like {row}, a row that would be scored: "
                    "spell it as the row is spelt, or leave it out if it is other data"
                )


def _may_mean(name: str, row: str) -> bool:
    """Whether it is the row in another spelling. Another number makes it another row."""
    numbers, row_numbers = ([int(digits) for digits in re.findall(r"\d+", text)] for text in (name, row))
    if numbers and row_numbers and numbers != row_numbers:
        return False
    words, row_words = (re.findall(r"[^\W\d_]+", text.lower()) for text in (name, row))
    return any(
        sorted(word) == sorted(other) or difflib.SequenceMatcher(None, word, other).ratio() >= _ALIKE
        for word in (*words, "".join(words))
        for other in (*row_words, "".join(row_words))
        if word
    )
