"""A run's whole state, and the `.npz` file from which it resumes. Nothing is pickled."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from jaxeval.errors import InputError
from jaxeval.files import replacing


class Check(NamedTuple):
    """The mean training loss since the last check, and the validation errors of the best mode."""

    step: int
    seconds: float
    loss: float
    val_ade: float
    val_fde: float


@dataclasses.dataclass
class State:
    """`kept` are the weights at the check that is chosen so far, and `losses` those since the last check."""

    weights: Array
    moments: optax.OptState
    kept: Array
    step: int = 0
    seconds: float = 0.0
    losses: list[float] = dataclasses.field(default_factory=list)
    checks: list[Check] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A file, and the facts of the one run that may resume from it: its settings, schedule, seed and data."""

    path: Path
    run: Mapping[str, object]

    def save(self, state: State) -> None:
        header = {name: getattr(state, name) for name in ("step", "seconds", "losses", "checks")}
        arrays = jax.tree.leaves((state.weights, state.moments, state.kept))
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            np.savez(file, *arrays, header=json.dumps({"run": self.run, "state": header}))

    def resumed(self, start: State) -> State:
        """The file's state, or `start` if there is no file yet."""
        if not self.path.exists():
            return start
        leaves, structure = jax.tree.flatten((start.weights, start.moments, start.kept))
        try:
            with np.load(self.path) as file:
                header = json.loads(file["header"].item())
                self._check_same_run(header["run"])
                arrays = [file[f"arr_{place}"].reshape(like.shape) for place, like in enumerate(leaves)]
            state = State(*jax.tree.unflatten(structure, arrays), **header["state"])
            return dataclasses.replace(state, checks=[Check(*check) for check in state.checks])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{self.path} is not a checkpoint that benchmarks.train wrote: give --checkpoint another name"
            ) from error

    def _check_same_run(self, stored: Mapping[str, object]) -> None:
        for name, value in json.loads(json.dumps(self.run)).items():
            if stored.get(name) != value:
                raise InputError(
                    f"{self.path} is from a run with {name}={stored.get(name)}, and this one has {value}: "
                    "repeat that run's flags, or give --checkpoint another name"
                )
