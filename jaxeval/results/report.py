"""Results with their meaning: values, counts, units and the signature."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxeval.errors import printable
from jaxeval.files import StrPath, replacing
from jaxeval.version import __version__

ALL = "all"
AVERAGE = "average"
_TABLE_WIDTH = 140


@dataclasses.dataclass(frozen=True)
class Column:
    """What a metric's key means.

    Attributes:
        key: Its name, such as "minADE_6".
        unit: "m", "deg", "nats", "%" and so on; empty for a share from 0 to 1.
        over: What its mean is taken over, and so what its count counts: "agents" or "scenes".
        meaning: Its definition in one line.
        is_mean: False for a figure of the whole set, such as average precision.
    """

    key: str
    unit: str
    over: str
    meaning: str
    is_mean: bool = True

    @property
    def heading(self) -> str:
        return f"{self.key} ({self.unit})" if self.unit else self.key

    def format(self, value: float) -> str:
        return f"{value:.{1 if self.unit in ('deg', '%') else 3}f}"


@dataclasses.dataclass(frozen=True)
class Row:
    """The results of one data set or slice.

    Attributes:
        scenes: Scenes with a scored agent.
        agents: Scored agents.
        metrics: Each key's mean. NaN where its count is 0, or where a forecast was not finite.
        counts: How many values each mean is over.
        counters: What was left out or was wrong, such as "non_finite_agents".
        error_by_step: The mean distance at each predicted step, in the best-FDE mode, if measured.
    """

    scenes: int
    agents: int
    metrics: Mapping[str, float]
    counts: Mapping[str, int]
    counters: Mapping[str, int] = dataclasses.field(default_factory=dict)
    error_by_step: Sequence[float] = ()

    @classmethod
    def average(cls, rows: Sequence["Row"]) -> "Row":
        """The plain mean of the rows' metrics, whatever their sizes, with their counts added."""
        first = rows[0]
        return cls(
            scenes=sum(row.scenes for row in rows),
            agents=sum(row.agents for row in rows),
            metrics={key: sum(row.metrics[key] for row in rows) / len(rows) for key in first.metrics},
            counts={key: sum(row.counts[key] for row in rows) for key in first.counts},
            counters={key: sum(row.counters[key] for row in rows) for key in first.counters},
            error_by_step=np.mean([row.error_by_step for row in rows], axis=0).tolist(),
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A results table. `print` shows it, and a notebook shows it as HTML.

    Attributes:
        fields: What the numbers depend on: the protocol, the windows and the data.
        columns: The metrics, in order.
        rows: Data sets by name, then slices as "slicing/label".
        notes: Sentences to read with the table.
        dt: Seconds between the steps of `error_by_step`.
        per_agent: If asked for, one entry for each scored agent in each of: "scene" (its `Batch.index`),
            "row", "recording", "frame", "agent_id", each slice and each metric. A metric over scenes
            repeats for the scene's agents. NaN stands for no value.
        extras: Further JSON values, such as the latency.
    """

    fields: Mapping[str, str]
    columns: Sequence[Column]
    rows: Mapping[str, Row]
    notes: Sequence[str] = ()
    dt: float | None = None
    per_agent: Mapping[str, np.ndarray] | None = None
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def signature_fields(self) -> dict[str, str]:
        return {**self.fields, "jaxeval": __version__}

    @property
    def signature(self) -> str:
        """Two results can be compared when their signatures are equal."""
        return "|".join(f"{name}:{value}" for name, value in self.signature_fields.items())

    def to_dict(self) -> dict[str, Any]:
        """As `--json` writes it: full precision, with None for no value."""
        return json_ready(
            {
                "signature": self.signature,
                "results": {name: dataclasses.asdict(row) for name, row in self.rows.items()},
                "definitions": {
                    column.key: {"unit": column.unit, "over": column.over, "meaning": column.meaning}
                    for column in self.columns
                },
                "signature_fields": self.signature_fields,
                "dt": self.dt,
                "notes": self.notes,
                **self.extras,
            }
        )

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def save(self, path: StrPath) -> None:
        """Writes `to_json`."""
        with replacing(path) as temporary:
            temporary.write_text(self.to_json() + "\n", encoding="utf-8")

    def cells(self) -> list[list[str]]:
        """The table as text, headings first. Empty slices are left out."""
        return [["", "scenes", "agents", *(column.heading for column in self.columns)]] + [
            [name, f"{row.scenes}", f"{row.agents}", *(c.format(row.metrics[c.key]) for c in self.columns)]
            for name, row in self.rows.items()
            if row.agents or "/" not in name
        ]

    def footnotes(self) -> list[str]:
        """The lines under the table, the signature last."""
        lines = [f"{c.key}: {c.meaning}{f'; mean over {c.over}' * c.is_mean}." for c in self.columns]
        if any("/" in name for name in self.rows) and any(c.over == "scenes" for c in self.columns):
            lines.append("In a slice, a mean over scenes takes the whole of each scene with such an agent.")
        counters: dict[str, list[str]] = {}
        for name, row in self.rows.items():
            for counter, count in row.counters.items():
                if count and name != AVERAGE and "/" not in name:
                    counters.setdefault(counter, []).append(f"{count} in {name}")
        lines += [
            f"{counter.replace('_', ' ')}: {', '.join(counts)}." for counter, counts in counters.items()
        ]
        return [*lines, *self._horizon_line(), *self.notes, f"signature: {self.signature}"]

    def _horizon_line(self) -> list[str]:
        name = AVERAGE if AVERAGE in self.rows else next(iter(self.rows))
        curve = self.rows[name].error_by_step
        if not len(curve) or self.dt is None:
            return []
        steps = sorted(range(len(curve), 0, -math.ceil(len(curve) / 6)))
        errors = ", ".join(f"{curve[step - 1]:.3f} at {step * self.dt:.4g} s" for step in steps)
        return [f"error by horizon ({name}, best-FDE mode): {errors}."]

    def __repr__(self) -> str:
        return "\n".join([text_table(self.cells()), "", *map(printable, self.footnotes())])

    def _repr_html_(self) -> str:
        from html import escape

        heading, *body = self.cells()
        rows = ["".join(f"<th>{escape(cell)}</th>" for cell in heading)]
        rows += [
            f"<th>{escape(name)}</th>" + "".join(f"<td>{cell}</td>" for cell in cells)
            for name, *cells in body
        ]
        notes = "<br>".join(map(escape, self.footnotes()))
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table><p><small>{notes}</small></p>"


def text_table(cells: Sequence[Sequence[str]]) -> str:
    """Headings, a rule and rows, as plain text. No cell is cut: a wide table continues below."""
    columns = []
    for index, column in enumerate(zip(*cells, strict=True)):
        heading, *body = map(printable, column)
        width = max(map(len, [heading, *body]))
        columns.append(
            [cell.rjust(width) if index else cell.ljust(width) for cell in (heading, "-" * width, *body)]
        )
    names, *others = columns
    blocks = [names]
    for padded in others:
        if len(blocks[-1][0]) + len(padded[0]) > _TABLE_WIDTH:
            blocks.append(names)
        blocks[-1] = [f"{line}  {cell}" for line, cell in zip(blocks[-1], padded, strict=True)]
    return "\n\n".join("\n".join(block) for block in blocks)


def json_ready(value: Any) -> Any:
    """Nested values as JSON's own types, with None for NaN and infinity."""
    if isinstance(value, Mapping):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return json_ready(value.tolist())
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
