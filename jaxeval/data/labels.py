"""Gives each scored agent the user's own labels, which slice a report and never reach a predictor."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxeval.data.label_tables import LABEL, label_tables
from jaxeval.data.scenes import Info, Role, ragged_range
from jaxeval.data.store.identities import AgentNames, SceneNames
from jaxeval.data.subsets import FIRST
from jaxeval.data.tables.table import Labels, Table, folded
from jaxeval.errors import InputError

MAX_LABELS = 256  # each is a row of the report, which every batch adds to
_PER_AGENT_KEYS = ("model", "scene", "row", "recording", "frame", "agent_id")


class _Coded(NamedTuple):
    """`[N]` for the agents of at least some role, in the order of their scenes and slots."""

    scene: np.ndarray
    codes: Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Labelling:
    """Labels, matched with the agents of one store.

    Attributes:
        slices: For each column, the names of its labels.
        notes: Sentences for the report, which also count the rows that matched no agent.
        digest: A hash of who has which label.
    """

    slices: Mapping[str, tuple[str, ...]]
    notes: tuple[str, ...]
    digest: str
    _by_role: Mapping[Role, _Coded]

    @classmethod
    def of(cls, labels: object, info: Info, scenes: SceneNames, agents: AgentNames) -> "Labelling":
        slices, codes, notes = dict[str, tuple[str, ...]](), dict[str, np.ndarray](), list[str]()
        for table in map(_without_case, label_tables(labels)):
            row, is_used = _rows_for(table, scenes, agents, must_match=FIRST not in info.options)
            columns = [field.removeprefix(LABEL) for field in table.labels if field.startswith(LABEL)]
            for name in columns:
                if name in _PER_AGENT_KEYS or name in info.slices:
                    raise InputError(
                        f"{table.source}: the results already have a column {name!r}. Rename yours"
                    )
                names, code = _coded(table, name, row)
                if names:
                    slices[name], codes[name] = names, code
                if sum(map(len, slices.values())) > MAX_LABELS:
                    raise InputError(
                        f"{table.source}: with the {len(names):,} values of {name!r} there are more "
                        f"than {MAX_LABELS} labels. Put its values in bins, or leave the column out"
                    )
            notes.append(_note(table, columns, is_used))
        digest = hashlib.sha256(repr(sorted(slices.items())).encode())
        for name in sorted(codes):
            digest.update(codes[name].tobytes())
        by_role = {}
        for role in (Role.SECONDARY, Role.SCORED):
            kept = agents.role >= role
            by_role[role] = _Coded(agents.scene[kept], {name: code[kept] for name, code in codes.items()})
        return cls(slices, tuple(notes), digest.hexdigest()[:8], by_role)

    def groups(self, index: np.ndarray, scored: np.ndarray, scored_from: Role) -> dict[str, np.ndarray]:
        """For the scenes with these values of `Batch.index`, labels shaped as `scored`. Others have none."""
        scene, codes = self._by_role[scored_from]
        starts, stops = (np.searchsorted(scene, index, side) for side in ("left", "right"))
        agents = ragged_range(starts, stops - starts)
        groups = {name: np.full(scored.shape, -1, np.int16) for name in codes}
        for name, group in groups.items():
            group[scored] = codes[name][agents]
        return groups


def _without_case(table: Table) -> Table:
    """Labels that differ only in letter case become the first of their spellings."""
    labels = dict(table.labels)
    for field, (codes, names) in table.labels.items():
        if field.startswith(LABEL) and names.dtype.kind == "U":
            first: dict[str, int] = {}
            merged = [first.setdefault(folded(name), code) for code, name in enumerate(names.tolist())]
            labels[field] = Labels(np.array(merged)[codes], names)
    return dataclasses.replace(table, labels=labels)


def _rows_for(
    table: Table, scenes: SceneNames, agents: AgentNames, *, must_match: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each agent its row of the table or -1, and for each row whether it is some agent's."""
    recordings, recording = np.unique(scenes.recording, return_inverse=True)
    if "recording" not in table.labels and len(recordings) > 1:
        raise InputError(
            f"{table.source} needs a column recording: the data has several, such as "
            + " and ".join(recordings[:2])
        )
    ids, agent = np.unique(agents.agent_id, return_inverse=True)
    numbered = [
        _numbered(names.astype(str), codes, given.names.astype(str), given.codes)
        for field, names, codes in (("recording", recordings, recording[agents.scene]), ("id", ids, agent))
        if field in table.labels and (given := table.named(field))
    ]
    if "frame" in table.numbers:
        frames = np.concatenate([scenes.frame[agents.scene], table.finite("frame")]).round(6)
        numbered.append(np.unique(frames, return_inverse=True)[1])
    key = numbered[0]
    for code in numbered[1:]:
        key = np.unique(key * (code.max() + 1) + code, return_inverse=True)[1]
    ours, theirs = np.split(key, [len(agents.scene)])

    row_of_key = np.full(key.max() + 1, -1)
    row_of_key[theirs] = np.arange(len(theirs))
    for field, column in table.labels.items():
        differs = column.codes != column.codes[row_of_key[theirs]]
        if differs.any():
            row = int(differs.argmax())
            raise InputError(
                f"{table.where(row)}: {_key(table, row)} has another {field.removeprefix(LABEL)} at "
                f"{table.where(int(row_of_key[theirs[row]]))}. Give it one, or add a column id or frame"
            )
    is_used = np.isin(theirs, ours)
    if must_match and not is_used.any():
        scene = agents.scene[0]
        raise InputError(
            f"{table.where(0)}: neither {_key(table, 0)} nor any other row matches a scored agent. "
            f"The data's first is recording {scenes.recording[scene]}, frame {scenes.frame[scene]}, "
            f"id {agents.agent_id[0]}"
        )
    return row_of_key[ours], is_used


def _numbered(
    names: np.ndarray, codes: np.ndarray, others: np.ndarray, other_codes: np.ndarray
) -> np.ndarray:
    """One numbering for two columns, each given as distinct names and indices into them."""
    number = np.unique(np.concatenate([names, others]), return_inverse=True)[1]
    return np.concatenate([number[codes], number[len(names) + other_codes]])


def _coded(table: Table, name: str, row: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The labels that some agent has, and each agent's index among them or -1."""
    column = table.labels[LABEL + name]
    names, given = column.names.astype(str), column.codes[row]
    is_labelled = (row >= 0) & (names != "")[given]
    used, index = np.unique(given[is_labelled], return_inverse=True)
    codes = np.full(len(row), -1, np.int16)
    codes[is_labelled] = index
    return tuple(names[used].tolist()), codes


def _key(table: Table, row: int) -> str:
    cells = {field: c.names[c.codes[row]] for field, c in table.labels.items() if not field.startswith(LABEL)}
    cells |= {field: f"{values[row]:.15g}" for field, values in table.numbers.items()}
    return ", ".join(f"{field} {cell}" for field, cell in cells.items())


def _note(table: Table, columns: list[str], is_used: np.ndarray) -> str:
    note = f"{', '.join(columns)}: labels from {table.source}. An agent without one is in no slice."
    if is_used.all():
        return note
    return (
        f"{note} {(~is_used).sum():,} of its {len(is_used):,} rows match no scored agent, "
        f"such as {_key(table, int(is_used.argmin()))}."
    )
