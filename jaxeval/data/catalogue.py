"""The data sets by name, and `prepare`, which turns any of them into padded arrays."""

import importlib
import inspect
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxeval.data.scenes import Source
from jaxeval.data.store import writer as store
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath

# Each is a module with `read(data, *, options...) -> Source`. One with a submission format of its own also
# has `read_predictions(path, data) -> Predictions`. A `context` option may skip unscored agents.
READERS = {
    "simulated": "jaxeval.data.readers.simulated",
    "eth_ucy": "jaxeval.data.readers.eth_ucy",
    "pedestrians": "jaxeval.data.readers.pedestrians",
    "eth_original": "jaxeval.data.readers.eth_original",
    "ucy_original": "jaxeval.data.readers.ucy_original",
    "lcas": "jaxeval.data.readers.lcas",
    "sdd": "jaxeval.data.readers.sdd",
    "trajnetpp": "jaxeval.data.trajnetpp",
    "tracks": "jaxeval.data.readers.tracks",
    "av2": "jaxeval.av2",
    "nuscenes": "jaxeval.nuscenes",
    "waymo": "jaxeval.waymo.files",
}


def reader(dataset: str) -> ModuleType:
    if dataset not in READERS:
        raise InputError(f"unknown data set {dataset!r}: choose from {', '.join(READERS)}")
    return importlib.import_module(READERS[dataset])


def reader_options(dataset: str) -> list[str]:
    return list(inspect.signature(reader(dataset).read).parameters)[1:]


def is_prepared(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and store.read_manifest(Path(data)) is not None


def prepare(dataset: str, data: Any = None, *, out: StrPath | None = None, **options: Any) -> Dataset:
    """Reads a data set, cuts it into scenes and pads them.

    Args:
        dataset: A name such as "eth_ucy", "av2" or "tracks".
        data: A raw file, a raw folder or a prepared folder; for "tracks" also arrays or a data frame.
        out: The folder to write. Without it the arrays last as long as the returned object.
        **options: The reader's own, such as `windows`, `obs_len` and `pred_len`. None means its default.

    >>> data = prepare("simulated", pred_len=5)
    >>> next(data.batches(16)).target.shape[2:]
    (5, 2)
    """
    options = {name: value for name, value in options.items() if value is not None}
    accepted = reader_options(dataset)
    if unknown := [name for name in options if name not in accepted]:
        raise InputError(f"{dataset} has no option {unknown[0]}; it has: {', '.join(accepted) or 'none'}")
    if isinstance(data, str | os.PathLike):
        data = Path(data).expanduser()
        if not data.exists():
            raise InputError(f"{data} does not exist")
    if is_prepared(data):
        if out is not None:
            raise InputError(f"{data} is already prepared: give the raw files, or copy the folder")
        return _matching(Dataset(data), dataset, options)
    return prepare_source(reader(dataset).read(data, **options), out)


def prepare_source(source: Source, out: StrPath | None = None) -> Dataset:
    """Pads and stores what a reader returned."""
    if out is not None:
        out = Path(out).expanduser().absolute()
        with store.replacing_store(out) as folder:
            store.write_store(source, folder)
        return Dataset(out)
    temporary = _TemporaryFolder()
    store.write_store(source, temporary.path)
    return Dataset(temporary.path, keep_alive=temporary)


class _TemporaryFolder:
    """Deleted when it is dropped. `TemporaryDirectory` would warn of that as a leak."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="jaxeval-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _matching(prepared: Dataset, dataset: str, options: dict[str, Any]) -> Dataset:
    """Refuses prepared data that was cut otherwise than asked, rather than ignore an option."""
    stored = {**vars(prepared.info), **prepared.info.options}
    for name, value in {"dataset": dataset, **options}.items():
        if stored.get(name) != value:
            raise InputError(
                f"{prepared.path} was prepared with {name}={stored.get(name)}, not {value}: "
                "prepare the raw files again"
            )
    return prepared
