"""`prepare`, which turns any declared data set into padded arrays."""

import dataclasses
import os
from pathlib import Path

from jaxeval import registry
from jaxeval.data.records import DatasetRecord, ProtocolRecord
from jaxeval.data.scenes import Info, Source
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.store.folders import TemporaryFolder, replacing_store
from jaxeval.data.store.manifest import read_fields
from jaxeval.data.store.migrations import older_source
from jaxeval.data.store.writer import write_store
from jaxeval.data.subsets import stopping_after
from jaxeval.errors import InputError
from jaxeval.files import StrPath, existing_path

_UNLISTED = {"window_stride": 1, "by_recording": False}  # `Info.options` leaves these defaults out


def is_prepared(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and read_fields(Path(data).expanduser()) is not None


def prepare(
    dataset: str | None,
    data: object = None,
    *,
    out: StrPath | None = None,
    protocol: str | None = None,
    first: int | None = None,
    **options: object,
) -> Dataset:
    """Reads a data set, cuts it into scenes and stores them as arrays.

    Args:
        dataset: A name such as "eth_ucy", "av2" or "tracks". Prepared data needs none.
        data: A raw file, a raw folder or a prepared folder; for "tracks" also arrays or a data frame.
        out: The folder to write. Without it the arrays last as long as the returned object.
        protocol: The name of the protocol that the data is for, in place of the data set's own. It chooses
            the windows and the scored agents.
        first: Keep only this many scenes. Where each scene has its own file or record, no more are read.
        **options: The reader's own, such as `windows`, `obs_len` and `pred_len`. None means its default.

    Examples:
        >>> data = prepare("simulated", pred_len=5)
        >>> next(data.batches(16)).target.shape[2:]
        (5, 2)
    """
    options = {name: value for name, value in options.items() if value is not None}
    chosen = None if protocol is None else registry.get(ProtocolRecord, protocol)
    if isinstance(data, str | os.PathLike):
        data = existing_path(data)
    if isinstance(data, Path) and is_prepared(data):
        if out is None:
            prepared = Dataset(data)
            _check_options(prepared.info, data, {"dataset": dataset, **options}, has_maps=prepared.has_maps)
            maps = False if options.get("maps") is False else None
            return prepared.select(protocol=protocol, maps=maps, first=first)
        if (source := older_source(data)) is None:
            raise InputError(f"{data} is already prepared: give the raw files, or copy the folder")
        _check_options(source.info, data, {"dataset": dataset, **options}, has_maps=False)
    else:
        record = registry.get(DatasetRecord, str(dataset))
        source = _read(record, data, chosen, options)
        if first is not None and record.is_streamed:
            source = stopping_after(source, first)
    if chosen is not None:
        info = dataclasses.replace(source.info, protocol=chosen.name, multi_agent=chosen.multi_agent)
        source = dataclasses.replace(source, info=info)
    return prepare_source(source, out).select(first=first)


def prepare_source(source: Source, out: StrPath | None = None) -> Dataset:
    """Stores what a reader returned, in the folder `out` or else in a temporary one."""
    if out is not None:
        out = Path(out).expanduser().absolute()
        with replacing_store(out) as folder:
            write_store(source, folder)
        return Dataset(out)
    temporary = TemporaryFolder()
    write_store(source, temporary.path)
    return Dataset(temporary.path, keep_alive=temporary)


def _read(
    record: DatasetRecord, data: object, protocol: ProtocolRecord | None, options: dict[str, object]
) -> Source:
    if unknown := [name for name in options if name not in record.option_names]:
        accepted = ", ".join(record.option_names) or "none"
        raise InputError(f"{record.name} has no option {unknown[0]}; it has: {accepted}")
    if protocol is not None and protocol.windows in record.windows:
        options = {"windows": protocol.windows, **options}
    return record.read(data, **options)


def _check_options(info: Info, path: Path, options: dict[str, object], *, has_maps: bool) -> None:
    """Refuses prepared data that was cut otherwise than asked, rather than ignore an option."""
    stored = {**_UNLISTED, **vars(info), **info.options, "context": info.has_context, "maps": has_maps}
    if options.get("maps") is False:  # any data can be read without its maps
        stored["maps"] = False
    for name, value in options.items():
        if value not in (None, stored.get(name)) and _as_text(value) != str(stored.get(name)):
            raise InputError(
                f"{path} was prepared with {name}={stored.get(name)}, not {value}: "
                "prepare the raw files again"
            )


def _as_text(value: object) -> object:
    """A sequence with commas, as readers store it. A flag is text already if no data set gave its type."""
    if not isinstance(value, tuple | list):
        return value
    return ",".join(f"{part:g}" if isinstance(part, float) else str(part) for part in value)
