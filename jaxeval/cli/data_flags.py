"""The flags that name the data, and the data that they name."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxeval import registry
from jaxeval.data.records import CONTEXT, MAPS, SEED, DatasetRecord, Option, ProtocolRecord
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset

_DEFAULT_DATASET = "simulated"
_PARSERS = {str: flags.ArgumentParser, int: flags.IntegerParser, float: flags.FloatParser}


def define(values: flags.FlagValues) -> None:
    datasets, protocols = (
        ", ".join(f"{record.name} ({record.summary})" for record in records)
        for records in (registry.every(DatasetRecord), registry.every(ProtocolRecord))
    )
    flags.DEFINE_string("dataset", None, f"{datasets}. Default: {_DEFAULT_DATASET}.", values)
    flags.DEFINE_string("data", None, "A raw file, a raw folder or a prepared folder.", values)
    flags.DEFINE_string("protocol", None, f"{protocols}. Default: the data's own.", values)
    for name, datasets_of in _reader_options().items():
        text = " ".join(f"{', '.join(names)}: {option.help}" for option, names in datasets_of.items())
        # Data sets may give one flag different types, so each one's own parser reads the text later.
        is_switch = all(option.type is bool for option in datasets_of)
        (flags.DEFINE_bool if is_switch else flags.DEFINE_string)(name, None, text, values)
    seeds = "Seeds whatever is random: samples, resampling and the simulated crowd."
    flags.DEFINE_integer(SEED.name, 0, seeds, 0, flag_values=values)


def load(
    values: flags.FlagValues, *, context: bool = True, maps: bool = False, out: str | None = None
) -> "Dataset":
    """The data that the flags name. Without `context`, a reader may skip the unscored agents.

    With `maps`, a reader that has maps is asked for them.
    """
    from jaxeval.data import catalogue

    path = Path(values.data).expanduser() if values.data else None
    options = {name: values[name].value for name in _reader_options()}
    is_prepared = catalogue.is_prepared(path)
    dataset = values.dataset or (None if is_prepared else _DEFAULT_DATASET)
    own = () if dataset is None else registry.get(DatasetRecord, dataset).options
    for option in own:
        if isinstance(text := options.get(option.name), str):
            options[option.name] = _parsed(option, text)
    if not is_prepared:
        if SEED in own:
            options[SEED.name] = values.seed
        if CONTEXT in own and values.context is None:
            is_drawn = getattr(values, "html", None)  # the page draws every agent
            is_read = values.protocol and registry.get(ProtocolRecord, values.protocol).neighbours
            options[CONTEXT.name] = bool(context or is_drawn or is_read)
        if MAPS in own and values.maps is None and maps:
            options[MAPS.name] = True
    first, ids, labels = (getattr(values, name, None) for name in ("first", "ids", "labels"))
    # With ids, the first scenes are the first among theirs, so all must be read.
    stop = first if ids is None else None
    data = catalogue.prepare(dataset, path, out=out, protocol=values.protocol, first=stop, **options)
    return data.select(first=first, ids=ids, labels=labels)


def _reader_options() -> dict[str, dict[Option, list[str]]]:
    """For each flag, the options of that name, with the data sets that have each."""
    found: dict[str, dict[Option, list[str]]] = {}
    for record in registry.every(DatasetRecord):
        for option in record.options:
            if option.name != SEED.name:
                found.setdefault(option.name, {}).setdefault(option, []).append(record.name)
    return found


def _parsed(option: Option, text: str) -> object:
    try:
        return _PARSERS.get(option.type, flags.BooleanParser)().parse(text)
    except ValueError:
        raise InputError(
            f"--{option.name} takes a value of type {option.type.__name__}, not {text!r}"
        ) from None
