"""Training on Argoverse 2, and on Waymo under UniTraj's settings, straight from the store."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import jax
import numpy as np

import jaxeval
from benchmarks.models.reference import Examples, ReferenceModel
from benchmarks.training.fit import Feed
from benchmarks.training.presets import MULTI_AGENT_DROPOUT
from jaxeval.av2 import scenarios
from jaxeval.data import unitraj
from jaxeval.data.prediction_files import check_predictions
from jaxeval.evaluation.feed import read_ahead

_VALIDATION_SCENES = 512


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A driving data set as DeMo is trained on it.

    Attributes:
        context: What `jaxeval.prepare` needs to keep the unscored agents.
        joint_protocol: Scores whole worlds, if the benchmark has such a protocol.
        train_split: The name of its folder, as are the next two.
        submitted_split: The one that a submission forecasts, or None for the one that is scored.
        lanes_for_one: How many of its polylines stand for one of Argoverse 2's lanes.
    """

    name: str
    windows: str
    context: bool | None
    obs_len: int
    protocol: str
    joint_protocol: str | None
    train_split: str
    val_split: str
    submitted_split: str | None
    submission_suffix: str
    lanes_for_one: int = 1

    def settings(self, size: Mapping[str, object], *, multi_agent: bool) -> dict[str, object]:
        """A size's settings, fitted to this data."""
        settings = {**size, "obs_len": self.obs_len, "pred_len": scenarios.PRED_LEN, "dt": scenarios.DT}
        settings["max_lanes"] = self.lanes_for_one * cast(int, size["max_lanes"])
        if not multi_agent:
            return settings | {"frame": "target"}
        dropout = MULTI_AGENT_DROPOUT if size.get("dropout") else 0.0
        return settings | {"frame": "ego", "joint": self.joint_protocol is not None, "dropout": dropout}

    def read(self, folder: Path, *, maps: bool, multi_agent: bool) -> jaxeval.Dataset:
        """A split, raw or prepared."""
        protocol = self.joint_protocol if multi_agent and self.joint_protocol else self.protocol
        data = jaxeval.prepare(
            self.name,
            folder,
            protocol=protocol,
            maps=maps or None,
            windows=self.windows,
            context=self.context,
        )
        if not data.agent_count:
            raise jaxeval.InputError(f"{folder} has no agent to predict")
        return data.select(maps=maps)

    def submit(self, model: ReferenceModel, data: jaxeval.Dataset, path: str) -> str:
        """Writes the model's forecasts, reads them back and checks them. Returns a line that says so."""
        write = jaxeval.av2.write_submission if self.name == "av2" else jaxeval.write_predictions
        write(path, jaxeval.predict(model, data))
        check_predictions(path, jaxeval.read_predictions(path, data), data, data.info.protocol)
        return f"{path} is complete and valid."


BENCHMARKS = {
    "av2": Benchmark(
        "av2",
        windows="av2",
        context=True,
        obs_len=scenarios.OBS_LEN,
        protocol="av2",
        joint_protocol="av2_multi_agent",
        train_split="train",
        val_split="val",
        submitted_split="test",
        submission_suffix=".parquet",
    ),
    "waymo": Benchmark(
        "waymo",
        windows="unitraj",
        context=None,
        obs_len=unitraj.OBS_LEN,
        protocol="unitraj",
        joint_protocol=None,
        train_split="training",
        val_split="validation",
        submitted_split=None,
        submission_suffix=".npz",
        lanes_for_one=3,  # its lanes come in pieces of 10 m
    ),
}


def split_folder(root: str, split: str, flag: str) -> Path:
    folder = Path(root).expanduser() / split
    if not folder.exists():
        raise jaxeval.InputError(
            f"{folder} does not exist: --data is the folder that holds the splits, and --{flag} names one"
        )
    return folder


def feed(train: jaxeval.Dataset, val: jaxeval.Dataset, scenes: int, seed: int, *, multi_agent: bool) -> Feed:
    """Each batch follows from the seed and its number alone. The last weights are kept, as val is scored."""
    for name, data in {"train": train, "val": val}.items():
        if not data.info.has_future:
            raise jaxeval.InputError(
                f"--{name}_split names a test split, which has no future to learn or score"
            )

    def epoch(data: jaxeval.Dataset, number: int) -> Iterator[jaxeval.Batch]:
        order = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        return data.batches(scenes, seed=order, one_shape=True)

    def examples(batches: Iterator[jaxeval.Batch], start: int) -> Iterator[Examples]:
        for number, batch in enumerate(batches, start):
            chosen = batch.observed.predict_slots if multi_agent else _one_target(batch, [seed, number])
            yield _examples(batch, np.asarray(chosen))

    def from_batch(start: int) -> Iterator[Examples]:
        first, skipped = divmod(start, steps_in_epoch(train, scenes))
        epochs = itertools.chain.from_iterable(epoch(train, number) for number in itertools.count(first))
        return examples(read_ahead(itertools.islice(epochs, skipped, None)), start)

    held_out = itertools.islice(epoch(val, 0), math.ceil(_VALIDATION_SCENES / scenes))
    return Feed(from_batch, list(examples(held_out, 0)), False, jax.local_devices())


def steps_in_epoch(data: jaxeval.Dataset, scenes: int) -> int:
    return math.ceil(len(data) / scenes)


def _one_target(batch: jaxeval.Batch, seed: list[int]) -> np.ndarray:
    """`[scenes, 1]` a scored agent at random, or -1 in a padding scene."""
    lots = np.where(batch.scored, np.random.default_rng(seed).random(batch.scored.shape), -1)
    return np.where(batch.scored.any(axis=1), lots.argmax(axis=1), -1).astype(np.int32)[:, None]


def _examples(batch: jaxeval.Batch, chosen: np.ndarray) -> Examples:
    scene, slot = np.arange(len(chosen)).repeat(chosen.shape[1]), chosen.ravel()
    valid = batch.valid[scene, slot] & (slot >= 0)[:, None]
    return Examples(
        batch.observed, chosen, batch.target[scene, slot], valid, batch.target, batch.target_valid
    )
