"""The optional columns of a table of tracks: headings, sizes, types and the agents to score."""

import dataclasses

import numpy as np

from jaxeval.data.recording import Recording, known_sizes
from jaxeval.data.resampling import wrapped
from jaxeval.data.tables.table import Table, folded
from jaxeval.data.tables.units import METRES
from jaxeval.limits import check_limit

MAX_TYPES = 127
_FULL_TURN = 2 * np.pi + 0.1
_AGREEMENT = 0.5  # the least mean cosine at which headings agree with the directions of travel
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f", "", "nan")


def without_dropouts(table: Table) -> tuple[Table, int]:
    """The rows that have a position, and the number of those that have none."""
    lost = np.isnan(table.numbers["x"]) | np.isnan(table.numbers["y"])
    if lost.all():
        table.points()  # names the empty column
    return (table.take(~lost), int(lost.sum())) if lost.any() else (table, 0)


def size_of(table: Table, unit: str | None) -> np.ndarray | None:
    """Lengths and widths, which are in the unit of the positions unless their header states another."""
    if "length" not in table or "width" not in table:
        return None
    scale = METRES.get(unit or "m", 1.0)
    sides = [table.numbers[side] * (1 if side in table.units else scale) for side in ("length", "width")]
    return known_sizes(np.stack(sides, axis=1))


def targets_of(table: Table) -> np.ndarray | None:
    """Which rows are marked for scoring, if a column was chosen for that."""
    if "target" not in table.labels:
        return None
    codes, names = table.labels["target"]
    words = np.array([folded(name) for name in names])
    unknown = ~np.isin(words, _YES + _NO)[codes]
    table.refuse(
        unknown, "the column of targets holds {}, not 1 or 0, true or false, or nothing", names[codes]
    )
    return np.isin(words, _YES)[codes]


def heading_of(table: Table) -> np.ndarray | None:
    """The table's headings in radians, if it has any. An empty one is NaN."""
    field = next((field for field in ("heading_deg", "heading") if field in table), None)
    if field is None:
        return None
    heading = table.numbers[field]
    table.refuse(np.isinf(heading), f"{field} is not finite")
    if field == "heading_deg":
        return np.deg2rad(heading)
    beyond = np.abs(heading) > _FULL_TURN
    if beyond.any() and table.units.get("heading") != "deg":
        as_radians, as_degrees = _agreement_with_travel(table, beyond)
        if as_degrees > max(_AGREEMENT, as_radians):
            problem = "and fits the direction of travel in degrees: call the column heading_deg"
            table.refuse(beyond, f"heading is {{}}, {problem}", heading)
        if as_radians < max(_AGREEMENT, as_degrees) and "heading" not in table.units:
            remedy = "Call the column heading_deg or heading_rad, to say which it holds"
            table.refuse(beyond, f"heading is {{}}, more than a full turn in radians. {remedy}", heading)
    return np.where(beyond, wrapped(heading), heading)


def _agreement_with_travel(table: Table, rows: np.ndarray) -> tuple[float, float]:
    """How well these rows' headings follow the motion, from -1 to 1: read as radians, and as degrees."""
    tracks = [table.labels[field].codes for field in ("id", "case", "recording") if field in table.labels]
    order = np.lexsort((table.numbers[table.order_field], *tracks))
    counted = np.all([np.diff(codes[order]) == 0 for codes in tracks], axis=0) & rows[order[1:]]
    step = np.diff((table.finite("x") + 1j * table.finite("y"))[order])[counted]
    heading, length = table.numbers["heading"][order[1:][counted]], float(np.abs(step).sum()) or 1.0
    along = [float((step * np.exp(-1j * angle)).real.sum()) for angle in (heading, np.deg2rad(heading))]
    return along[0] / length, along[1] / length


class Types:
    """Gathers the `type` columns of several tables into one slice, whatever their letter case."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = {}

    def labels(self, table: Table) -> dict[str, np.ndarray]:
        """A table's labels, numbered provisionally until `finish`."""
        if "type" not in table:
            return {}
        codes, names = table.labels["type"]
        ours = [
            self._code_of.setdefault(name, len(self._code_of)) if name else -1 for name in map(folded, names)
        ]
        check_limit(len(self._code_of), MAX_TYPES, f"types in {table.source}")
        return {"type": np.array(ours, np.int8)[codes]}

    def finish(self, recordings: list[Recording]) -> tuple[list[Recording], dict[str, tuple[str, ...]]]:
        """The recordings with labels in alphabetical order, and `Info.slices`."""
        if not self._code_of:
            return recordings, {}
        names = sorted(self._code_of)
        final = np.array([*map(names.index, self._code_of), -1], np.int8)
        return [
            dataclasses.replace(r, labels={"type": final[r.labels.get("type", np.full(len(r.frame), -1))]})
            for r in recordings
        ], {"type": tuple(names)}
