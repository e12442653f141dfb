"""Charts of errors. Each takes one report, or several by model name, and returns the figure."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxeval.comparison.pairing import check_signatures
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.evaluation.models import Model
from jaxeval.pictures.forecasts import Calibration, Forecasts, models_by_name
from jaxeval.pictures.style import (
    axes,
    by_name,
    figure_of,
    label,
    legend,
    legend_below,
    line_style,
    model_labels,
    new_figure,
)
from jaxeval.pictures.traits import slicings
from jaxeval.results.report import ALL, Column, Report, per_agent_of

Reports = Report | Mapping[str, Report]
_MOST_SLICES = 12
_QUANTILES = 400


def per_agent_column(report: Report, key: str | None = None) -> Column:
    """The column of `key`. The default is the first metric that each agent has a value of."""
    columns = [column for column in report.columns if column.key in per_agent_of(report)]
    if not (chosen := [column for column in columns if key in (None, column.key)]):
        raise InputError(f"no per-agent metric {key!r}: choose from {', '.join(c.key for c in columns)}")
    return chosen[0]


def plot_horizon(reports: Reports, *, row: str | None = None, ax: Axes | None = None) -> Figure:
    """Draws the mean error at each predicted step, in the mode that ends closest.

    Args:
        reports: One report, or several by model name.
        row: The row of results to draw. The default is the average, or else the first row.
        ax: Where to draw. The default is a new figure.
    """
    ax, entries = axes(ax), []
    named = _checked(reports)
    columns = {name: _final_error(report) for name, report in named.items()}
    texts = _legend_texts(columns)
    for index, (name, report) in enumerate(named.items()):
        row = row or report.main_row
        if row not in report.rows:
            raise InputError(f"no row {row!r}: choose from {', '.join(report.rows)}")
        seconds, errors = _curve(report, row)
        (line,) = ax.plot(seconds, errors, marker="o" if len(errors) <= 20 else "", ms=3, **line_style(index))
        entries.append((line, texts[name]))
    unit = next(iter(columns.values())).unit
    ax.set(xlabel="Seconds ahead", ylabel=f"Mean error ({unit})", xlim=0, ylim=0)
    ax.set_title("Error against horizon" + ("" if row == ALL else f" ({label(row)})"), loc="left")
    legend_below(ax, entries)
    return figure_of(ax)


def plot_distribution(reports: Reports, *, key: str | None = None, ax: Axes | None = None) -> Figure:
    """Draws the share of agents whose error is at most each value.

    Args:
        reports: One report, or several by model name, from `evaluate(..., per_agent=True)`.
        key: The metric. The default is the first one that has a value for each agent.
        ax: Where to draw. The default is a new figure.
    """
    ax, entries, ends = axes(ax), [], [0.0]
    named = _checked(reports)
    columns = {name: per_agent_column(report, key) for name, report in named.items()}
    texts = _legend_texts(columns)
    for index, (name, report) in enumerate(named.items()):
        values = _finite(per_agent_of(report)[columns[name].key])
        if len(values):
            shares = np.linspace(0, 1, min(len(values), _QUANTILES) + 1)
            quantiles = np.quantile(values, np.maximum(shares - 1e-9, 0), method="inverted_cdf")
            (line,) = ax.step(quantiles, 100 * shares, where="post", **line_style(index))
            entries.append((line, texts[name]))
            ends += [values.min(), np.quantile(values, 0.995, method="higher")]
    ax.set(xlabel=_axis_title(columns), ylabel="Agents at or below (%)", ylim=(0, 101))
    ax.set_xlim(min(ends), 1.03 * max(ends) or 1)
    ax.set_title("Distribution of errors", loc="left")
    legend_below(ax, entries)
    return figure_of(ax)


def plot_slices(reports: Reports, data: Dataset, *, key: str | None = None) -> Figure:
    """Draws the mean error by speed, crowd size, turning and the data's own labels, such as the agent type.

    Each slice shows its number of agents. On large data, the first three panels read an even sample of the
    scenes.

    Args:
        reports: One report, or several by model name, from `evaluate(..., per_agent=True)`.
        data: The data that they were scored on.
        key: The metric. The default is the first one that has a value for each agent.
    """
    named = _checked(reports)
    panels = slicings(next(iter(named.values())), data)
    if not panels:
        raise InputError(f"this {data.info.dataset} data has neither histories nor labels to slice by")
    columns = {name: per_agent_column(report, key) for name, report in named.items()}
    values = [per_agent_of(named[name])[column.key] for name, column in columns.items()]
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = math.ceil(len(panels) / across)
    figure = new_figure(11.8, down * (1.9 + 0.25 * min(len(named), 8)) + 0.3)
    first, height = None, 0.8 / len(named)
    for place, (title, (labels, codes)) in enumerate(panels.items(), 1):
        ax = axes(figure.add_subplot(down, across, place, sharex=first))
        first, counts = first or ax, np.bincount(codes[codes >= 0], minlength=len(labels))
        shown = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_SLICES)])
        bars = []
        for index, errors in enumerate(values):
            means = [_mean(errors[codes == code]) for code in shown]
            places = np.arange(len(shown)) - 0.4 + height * (index + 0.5)
            bars.append(ax.barh(places, means, height, color=line_style(index)["color"]))
        ax.set_yticks(range(len(shown)), [f"{label(labels[c], 22)} (n={counts[c]:,})" for c in shown])
        ax.set_ylim(max(len(shown), 3) - 0.5, -0.5)
        ax.set_xlabel(f"Mean {_axis_title(columns)}")
        ax.grid(False, axis="y")
        ax.set_title(label(title), loc="left")
    texts = _legend_texts(columns).values()
    legend(figure, list(zip(bars, texts, strict=True)), loc="outside upper center", ncols=3)
    return figure


def plot_calibration(
    models: Model | Mapping[str, Model],
    data: Dataset,
    protocol: object = None,
    *,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Draws how often a mode ends closest to the truth, against its stated probability, in ten bins.

    The models run again. On large data they run on an even sample of about 50,000 agents.

    Args:
        models: What `evaluate` takes, or several such models by name.
        data: From `prepare` or `load`.
        protocol: As given to `evaluate`.
        seed: As given to `evaluate`, to draw the samples that it scored.
        ax: Where to draw. The default is a new figure.
    """
    named = models_by_name(models, data)
    found = {name: Forecasts(model, data, protocol, seed).calibration() for name, model in named.items()}
    if not any(found.values()):
        raise InputError("calibration needs several modes with probabilities")
    return draw_calibration(found, ax)


def draw_calibration(found: Mapping[str, Calibration | None], ax: Axes | None = None) -> Figure:
    """A dot's area grows with the number of modes in its bin."""
    ax, entries = axes(ax), []
    (diagonal,) = ax.plot([0, 1], [0, 1], color="0.6", linewidth=1, linestyle="--")
    for index, (name, bins) in enumerate(found.items()):
        if bins:
            style = line_style(index)
            (line,) = ax.plot(bins.stated, bins.observed, marker="o", ms=3, linewidth=1, **style)
            ax.scatter(bins.stated, bins.observed, 90 * bins.modes / bins.modes.max(), style["color"])
            entries.append((line, model_labels(found)[name]))
    ax.set(xlabel="Stated probability", ylabel="Share that ends closest", xlim=(0, 1), ylim=(-0.03, 1.03))
    ax.set_title("Calibration of the modes", loc="left")
    legend_below(ax, [*entries, (diagonal, "calibrated")])
    return figure_of(ax)


def _checked(reports: Reports) -> Mapping[str, Report]:
    """Of several training runs, the first."""
    check_signatures(named := {name: report.each_run[0] for name, report in by_name(reports).items()})
    return named


def _final_error(report: Report) -> Column:
    """The metric on which the curve ends, which tells a reader the number of modes."""
    finals = [column for column in report.columns if column.is_final_error]
    return max(finals, key=lambda column: column.best_of or 0, default=report.columns[0])


def _curve(report: Report, row: str) -> tuple[np.ndarray, Sequence[float]]:
    if len(errors := report.rows[row].error_by_step) and report.dt:
        return np.arange(1, len(errors) + 1) * report.dt, errors
    # Without a curve, slices that each score one horizon give a point each.
    chosen, key = report.rows[row].members, _final_error(report).key
    by_horizon: dict[float, list[float]] = {}
    for cell in report.rows.values():
        if cell.members and cell.members.horizon_s and (not chosen or chosen.label == cell.members.label):
            by_horizon.setdefault(cell.members.horizon_s, []).append(cell.metrics[key])
    if not by_horizon:
        raise InputError("the report has no error by step: use jaxeval.evaluate, or a protocol's by_step")
    return np.array(list(by_horizon)), [_mean(np.array(cells)) for cells in by_horizon.values()]


def _legend_texts(columns: Mapping[str, Column]) -> dict[str, str]:
    """Each model's name, with its own metric wherever the models' metrics differ."""
    shown = model_labels(columns)
    if len({column.key for column in columns.values()}) == 1:
        return shown
    return {name: f"{shown[name]} ({column.key})" for name, column in columns.items()}


def _axis_title(columns: Mapping[str, Column]) -> str:
    unit = next(iter(columns.values())).unit
    keys = dict.fromkeys(column.key for column in columns.values())
    return " or ".join(keys) + (f" ({unit})" if unit else "")


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)].astype(float)


def _mean(values: np.ndarray) -> float:
    return float(known.mean()) if len(known := _finite(values)) else math.nan
