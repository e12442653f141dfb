"""Finds the scorer for whatever a caller gives as the protocol."""

from collections.abc import Sequence
from typing import cast

from jaxeval import registry
from jaxeval.data.records import DatasetRecord, ProtocolRecord
from jaxeval.data.scenes import Info
from jaxeval.errors import InputError
from jaxeval.protocols.protocol import Protocol, protocol
from jaxeval.scoring.interface import Scorer
from jaxeval.scoring.tallied import ProtocolScorer


def scorer_for(
    info: Info, chosen: object = None, metrics: Sequence[str] = (), *, joint: bool = False
) -> Scorer:
    """For a `Protocol`, a protocol's name, settings of the data's own scorer, or None for its protocol.

    `joint` says that the forecasts are of a scene's agents together.
    """
    if isinstance(chosen, Protocol):
        if record := registry.find(ProtocolRecord, chosen.name):
            _check_windows(record, info)
        return ProtocolScorer.of(chosen.with_metrics(*metrics), info)
    name, settings = (chosen or info.protocol, None) if isinstance(chosen, str) else (info.protocol, chosen)
    record = registry.get(ProtocolRecord, name)
    if joint and record.joint_form:
        record = registry.get(ProtocolRecord, record.joint_form)
    if record.scorer is None:
        if settings is not None:
            raise InputError(f"the {info.dataset} data takes a Protocol or its name, not {settings!r:.80}")
        return scorer_for(info, protocol(record.name), metrics)
    if metrics:
        raise InputError(f"the {record.name} protocol has a fixed set of metrics: leave out {metrics[0]}")
    _check_windows(record, info)
    return cast(Scorer, record.scorer(info, record.name, settings))


def _check_windows(record: ProtocolRecord, info: Info) -> None:
    """Where a data set cuts other windows for some protocol, those and that protocol go only together."""
    dataset = registry.find(DatasetRecord, info.dataset)
    special = dataset.windows if dataset else ()
    if record.windows != info.windows and (record.windows in special or info.windows in special):
        raise InputError(
            f"protocol {record.name} does not go with {info.windows} windows: "
            f"prepare the raw files with --protocol={record.name}"
        )
