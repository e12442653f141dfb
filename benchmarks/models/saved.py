"""Models as `.npz` files of their settings and weights. Nothing is pickled."""

import dataclasses
import json
import zipfile
from typing import Any

import equinox as eqx
import jax
import numpy as np

from benchmarks.models.demo import DeMo, DeMoSettings
from benchmarks.models.ia_tcnn import IATCNN, IATCNNSettings
from benchmarks.models.layers import parameter
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing

MODELS: dict[str, tuple[Any, Any]] = {"demo": (DeMo, DeMoSettings), "ia_tcnn": (IATCNN, IATCNNSettings)}


def build(name: str, settings: dict[str, Any], random: np.random.Generator) -> Any:
    """A new model. Settings that are not given take their defaults."""
    model, settings_type = MODELS[name]
    if unknown := sorted(set(settings) - {field.name for field in dataclasses.fields(settings_type)}):
        raise InputError(f"{name} has no setting {unknown[0]}")
    if settings.get("trained_on") is not None:  # JSON gives a list, and settings must be hashable
        settings = {**settings, "trained_on": tuple(settings["trained_on"])}
    return model(settings_type(**settings), random)


def save(model: Any, path: StrPath) -> None:
    name = next(name for name, (kind, _) in MODELS.items() if isinstance(model, kind))
    header = json.dumps({"model": name, "settings": dataclasses.asdict(model.settings)})
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=header, **_named_weights(model))


def load(path: StrPath) -> Any:
    """The predictor that `save` wrote."""
    try:
        with np.load(path) as arrays:
            header = json.loads(arrays["header"].item())
            model = build(header["model"], header["settings"], np.random.default_rng(0))
            weights = [arrays[name].reshape(like.shape) for name, like in _named_weights(model).items()]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a model that benchmarks.train saved") from error
    return jax.tree.unflatten(jax.tree.structure(model), map(parameter, weights))


def _named_weights(model: eqx.Module) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(model)}
