"""What may be given as a model, and what a model says about itself."""

import functools
import math
import types
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxeval.baselines import BASELINES
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.scenes import Info
from jaxeval.errors import InputError
from jaxeval.evaluation.calls import is_array
from jaxeval.forecast import Predictor

OneModel = Predictor | Predictions
Model = OneModel | str | Mapping[str, OneModel | str]
RowNames = str | Iterable[str]


def resolve(model: object) -> OneModel:
    """A baseline's name as its function. Anything else is itself."""
    if isinstance(model, str) and model in BASELINES:
        return BASELINES[model]
    if not (callable(model) or isinstance(model, Predictions)):
        raise InputError(f"{model!r} is not a predictor, Predictions, or one of {', '.join(BASELINES)}")
    return model


def same_model(one: object, other: object) -> bool:
    # Each mention of a bound method makes a new object.
    return one is other or (isinstance(one, types.MethodType) and one == other)


def reads_neighbours(model: OneModel) -> bool:
    return not isinstance(model, Predictions) and getattr(model, "reads_neighbours", True)


def declines_neighbours(model: OneModel) -> bool:
    """Whether only its own word says that it reads none."""
    is_known = isinstance(model, Predictions) or any(model is baseline for baseline in BASELINES.values())
    return not is_known and not reads_neighbours(model)


def needs_maps(model: OneModel) -> bool | None:
    """None if it does not say, and so sees the maps where the data has them."""
    return False if isinstance(model, Predictions) else _stated(model, "needs_maps")


def _stated(model: object, name: str) -> Any:
    """An attribute of the model, or else of the function or object that it binds."""
    inner = model.func if isinstance(model, functools.partial) else getattr(model, "__self__", None)
    return getattr(model, name, None if inner is None else _stated(inner, name))


def parameter_count(predictor: OneModel) -> int | None:
    """Its own `parameter_count`, or else the size of its floating-point leaves if it has any."""
    stated = getattr(predictor, "parameter_count", None)
    if stated is not None:
        return int(stated() if callable(stated) else stated)
    leaves = [leaf for leaf in jax.tree.leaves(predictor) if is_array(leaf)]
    return sum(leaf.size for leaf in leaves if jax.dtypes.issubdtype(leaf.dtype, np.floating)) or None


def check_expectations(model: OneModel, info: Info) -> None:
    """A model's `expects` maps fields of `Info`, such as `dt`, to the values that it was built for."""
    expects = _stated(model, "expects")
    for name, value in expects.items() if isinstance(expects, Mapping) else ():
        found = getattr(info, str(name), value)
        if not (math.isclose(found, value, rel_tol=0.01) if isinstance(found, float) else found == value):
            raise InputError(f"the model expects data with {name}={value}, and this has {name}={found}")


def training_rows(model: object, given: RowNames | None = None) -> tuple[str, ...] | None:
    """Every row that `given`, the model or what it wraps names as `trained_on`; None if nothing is stated."""
    wrapped = [getattr(model, name, None) for name in ("__self__", "__wrapped__")]
    if isinstance(model, functools.partial):
        # A baseline that is only an argument says nothing about the model that uses it.
        arguments = (*model.args, *model.keywords.values())
        wrapped += [model.func, *(a for a in arguments if all(a is not b for b in BASELINES.values()))]
    statements = [
        *(_names(stated) for stated in (given, getattr(model, "trained_on", None)) if stated is not None),
        *(training_rows(inner) for inner in wrapped if inner is not None),
    ]
    stated = [names for names in statements if names is not None]
    return tuple(dict.fromkeys(name for names in stated for name in names)) if stated else None


def _names(stated: RowNames) -> tuple[str, ...]:
    listed = stated.split(",") if isinstance(stated, str) else stated
    names = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"trained_on must be the names of rows, or () for none, not {stated!r}")
    return tuple(name.strip() for name in names if name.strip().lower() not in ("", "none"))
