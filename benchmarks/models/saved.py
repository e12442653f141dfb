"""Models as `.npz` files of their settings and weights. Nothing is pickled."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from benchmarks.models.demo.model import DeMo
from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.ia_tcnn import IATCNN, IATCNNSettings
from benchmarks.models.layers import parameter
from benchmarks.models.reference import ReferenceModel, Settings
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing


class _Kind(NamedTuple):
    model: Callable[..., ReferenceModel]
    settings: Callable[..., Settings]


MODELS = {"demo": _Kind(DeMo, DeMoSettings), "ia_tcnn": _Kind(IATCNN, IATCNNSettings)}


def build(name: str, settings: Mapping[str, object], random: np.random.Generator) -> ReferenceModel:
    """A new model. Settings that are not given take their defaults."""
    kind = MODELS[name]
    if unknown := sorted(set(settings) - set(vars(kind.settings()))):
        raise InputError(f"{name} has no setting {unknown[0]}")
    # JSON gives lists, and settings must be hashable.
    fields = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    return kind.model(kind.settings(**fields), random)


def save(model: ReferenceModel, path: StrPath) -> None:
    name = next(name for name, kind in MODELS.items() if type(model) is kind.model)
    header = json.dumps({"model": name, "settings": dataclasses.asdict(model.settings)})
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=header, allow_pickle=False, **_named_weights(model))


def load(path: StrPath) -> ReferenceModel:
    """The predictor that `save` wrote."""
    try:
        with np.load(path) as arrays:
            header = json.loads(arrays["header"].item())
            model = build(header["model"], header["settings"], np.random.default_rng(0))
            weights = [arrays[name].reshape(like.shape) for name, like in _named_weights(model).items()]
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a model that benchmarks.train saved") from error
    return jax.tree.unflatten(jax.tree.structure(model), map(parameter, weights))


def _named_weights(model: eqx.Module) -> dict[str, jax.Array]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(model)}
