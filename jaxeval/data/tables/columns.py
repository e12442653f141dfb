"""Which column of a table is which: by header name, by position, or as the user says."""

import dataclasses
import functools
import re
from collections.abc import Collection, Container, Mapping, Sequence

from jaxeval.data.tables.table import folded
from jaxeval.data.tables.units import spellings, words_of
from jaxeval.errors import InputError

Chosen = Mapping[str, str | int | None]  # for each field a header name, an index, or None to ignore it
# Header names that several schemas share.
RECORDING_NAMES = "recording_id scene scene_id scenario scenario_id sequence video"
TIME_NAMES = (
    "t timestamp time_s t_s time_sec seconds time_ms timestamp_ms timestamp_us timestamp_ns | stamp datetime"
)


@dataclasses.dataclass(frozen=True)
class Schema:
    """The fields of one kind of table.

    Attributes:
        names: For each field, the other header names that mean it, separated by spaces. Those after a
            "|" count only if none before it is there.
        required: The fields that must be there. "frame|time" needs either.
        by_position: The fields in order, for each width that a table with no header may have. "-" is unread.
        text: The fields that hold labels. The others hold numbers.
        lenient: Fields that the table can do without, so that a cell that is no number counts as empty.
        choosable: Whether its reader has a `columns` option, which messages then suggest.
    """

    names: Mapping[str, str]
    required: tuple[str, ...]
    by_position: tuple[str, ...]
    text: Container[str] = ()
    choosable: bool = False
    lenient: tuple[str, ...] = ()

    def parse(self, columns: str | Chosen | None) -> Chosen:
        """The user's choice, from a mapping or from text such as "frame=t,id=track,x=0,heading="."""
        if isinstance(columns, str):
            pairs = [pair.split("=", 1) for pair in columns.split(",") if pair.strip()]
            if any(len(pair) != 2 for pair in pairs):
                raise InputError(f"columns is written like frame=t,id=track,x=2,y=3, not {columns!r}")
            columns = {
                field.strip().lower(): int(name) if name.strip().isdecimal() else name.strip() or None
                for field, name in pairs
            }
        if unknown := [field for field in columns or {} if field not in self.names]:
            raise InputError(f"columns names {unknown[0]!r}: choose from {', '.join(self.names)}")
        return dict(columns or {})

    def matches(self, header: Sequence[str], chosen: Chosen) -> dict[str, list[int]]:
        """For each field that the header offers, the columns that could be it."""
        keys = [plain(name) for name in header]
        found: dict[str, list[int]] = {}
        for field, name in chosen.items():
            if isinstance(name, str):
                exact = [i for i, cell in enumerate(header) if cell.strip() == name]
                found[field] = exact or [i for i, key in enumerate(keys) if key == plain(name)]
            elif name is not None:
                found[field] = [name] if 0 <= name < len(header) else []
        taken = {index for indices in found.values() for index in indices}
        for field in self._open_fields(chosen):
            for wanted in self._ranked_names[field]:
                if indices := [i for i, key in enumerate(keys) if key in wanted and i not in taken]:
                    found[field] = indices
                    taken.update(indices)
                    break
        return {field: indices for field, indices in found.items() if indices}

    @functools.cached_property
    def _ranked_names(self) -> dict[str, list[set[str]]]:
        """Each field's own name, then its other names, then all those with a unit at the end."""
        ranked = {}
        for field, others in self.names.items():
            ranks = [{plain(name) for name in names.split()} for names in (field, *others.split("|"))]
            # t_min may mean a minimum and not minutes, and heading_deg is a field of its own.
            units = set() if field == "heading" else spellings(field).keys() - {"min", "deg"}
            ranked[field] = [*ranks, {name + unit for names in ranks for name in names for unit in units}]
        return ranked

    def units(self, header: Sequence[str], fields: Mapping[str, int]) -> dict[str, str]:
        """The units that the names of the fields' columns state, such as mm for "x (mm)" or "east_mm"."""
        stated = {}
        for field, index in fields.items():
            words, unit_of = words_of(header[index]), spellings(field)
            endings = words[-1:] if len(words) > 1 or field == "time" else []
            for names in self._ranked_names[field][:-1]:  # a name in one word, such as timestampms
                endings += [plain(header[index]).removeprefix(name) for name in sorted(names)]
            if unit := next((unit_of[ending] for ending in endings if ending in unit_of), None):
                stated[field] = unit
        return stated

    def missing(self, found: Mapping[str, object], chosen: Chosen) -> list[str]:
        absent = [
            f"{field} ({name!r})" for field, name in chosen.items() if name is not None and field not in found
        ]
        return absent or [
            fields.replace("|", " or ")
            for fields in self.required
            if found.keys().isdisjoint(fields.split("|"))
        ]

    def spare(self, fields: Collection[str]) -> set[str]:
        """Those of these fields that may be unreadable. Where there are frames, the clock is one of them."""
        return {*self.lenient, *(["time"] if "frame" in fields else [])}.intersection(fields)

    def by_name(self, header: Sequence[str], chosen: Chosen, place: str) -> dict[str, int]:
        """Each field's column under this header."""
        found = self.matches(header, chosen)
        remedy = ", or say which is which with --columns, as in x=east,y=3" if self.choosable else ""
        if missing := self.missing(found, chosen):
            raise InputError(
                f"{place}: no column for {', '.join(missing)} among {', '.join(header)[:200]}. "
                f"Rename the columns{remedy}"
            )
        for field in self.spare(found):
            found[field] = found[field][:1]
        for field, indices in found.items():
            if len(indices) > 1:
                one, other = header[indices[0]], header[indices[1]]
                raise InputError(f"{place}: both {one!r} and {other!r} could be {field}. Rename one{remedy}")
        return _distinct({field: indices[0] for field, indices in found.items()}, place)

    def without_header(self, row: Sequence[object], chosen: Chosen, place: str) -> dict[str, int]:
        """Each field's column in a table that starts with this row."""
        width = len(row)
        for field, name in chosen.items():
            if isinstance(name, str) or not 0 <= (name or 0) < width:
                raise InputError(f"{place}: no column {name!r} for {field}, among {width} with no header")
        found = {field: index for field, index in chosen.items() if isinstance(index, int)}
        if self.missing(found, {}):
            # Columns at the end that the user has named need no usual place.
            unnamed = max(set(range(width)) - set(found.values()), default=0) + 1
            orders = {len(order.split()): order.split() for order in self.by_position}
            usual = orders.get(width) or orders.get(unnamed, [])
            wanted = self._open_fields(chosen)
            found |= {field: index for index, field in enumerate(usual) if field in wanted}
        if self.missing(found, {}):
            expected = " or ".join(f"{len(order.split())} ({order})" for order in self.by_position)
            remedy = (
                ". Say which is which with --columns, as in frame=0,id=1,x=2,y=3" if self.choosable else ""
            )
            raise InputError(f"{place}: {width} columns and no header; expected {expected}{remedy}")
        return _distinct(found, place)

    def _open_fields(self, chosen: Chosen) -> list[str]:
        """The fields that the user has not chosen. If a time was chosen, no frame is looked for."""
        settled = {*chosen, "frame"} if chosen.get("time") is not None else set(chosen)
        return [field for field in self.names if field not in settled]


def plain(name: str) -> str:
    """A header name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", folded(name))


def _distinct(found: dict[str, int], place: str) -> dict[str, int]:
    field_at: dict[int, str] = {}
    for field, index in found.items():
        if field_at.setdefault(index, field) != field:
            raise InputError(
                f"{place}: column {index} is both {field_at[index]} and {field}. Give columns in full"
            )
    return found
