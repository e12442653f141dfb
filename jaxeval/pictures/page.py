"""One HTML file with the table, the charts and the worst scenes. It has no script and loads nothing."""

import base64
import dataclasses
import io
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import cast

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from jaxeval.comparison.exports import reports_of
from jaxeval.comparison.result import Comparison
from jaxeval.comparison.units import Units
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.evaluation.models import Model
from jaxeval.files import StrPath, check_writable, replacing
from jaxeval.pictures import charts
from jaxeval.pictures.forecasts import Forecasts
from jaxeval.pictures.roads import USUAL_SIZES, uses_usual_sizes
from jaxeval.pictures.scene import MOST_MODES, draw_scene, scene_legend
from jaxeval.pictures.style import axes, by_name, label, legend, model_labels, new_figure
from jaxeval.pictures.traits import check_data
from jaxeval.results import markup
from jaxeval.results.report import Report, per_agent_of
from jaxeval.results.tables import Topic

WORST_SCENES = 6
_AT_THE_TOP = Topic.VERDICT, Topic.METHOD, Topic.RUNS, Topic.COUNTER
# Text is left for the browser to draw, which has fonts for any name. The salt makes the file repeatable.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "jaxeval", "font.size": 10, "axes.titlesize": 11}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: white; max-width: 1180px;
       margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; margin-bottom: 0; }
h2 { font-size: 1.15em; margin: 1.8em 0 0.2em; }
h1, p { overflow-wrap: anywhere; }
p { color: #555; margin: 0.3em 0 0.8em; }
p.verdict { color: inherit; margin: 0.2em 0; }
img { display: block; max-width: 100%; }
.table { overflow-x: auto; margin: 1.2em 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.7em; text-align: right; vertical-align: top; }
th { white-space: pre; }
th.name { text-align: left; font-weight: normal; }
tr:first-child th { font-weight: normal; color: #555; }
td small { display: block; color: #666; font-size: 11px; white-space: nowrap; }
tr.first { border-top: 1px solid #ccc; }
</style>"""


def write_page(
    path: StrPath,
    result: Report | Comparison,
    models: Model | Mapping[str, Model],
    data: Dataset,
    protocol: object = None,
    *,
    seed: int | None = None,
    maps: Dataset | None = None,
) -> None:
    """Writes the HTML page of `--html`, with the table, the charts and the worst scenes.

    Args:
        path: The file.
        result: A report from `evaluate(..., per_agent=True)`, or a comparison.
        models: The model that was evaluated, or the comparison's models by name. Of several training runs,
            give the first, which the pictures show.
        data: As given to `evaluate`.
        protocol: As given to `evaluate`.
        seed: Seeds the samples that are drawn. The default draws those that were scored.
        maps: The same data prepared with its maps, to draw them if `data` has none.
    """
    check_writable(path)
    has_runs = any(report.runs for report in reports_of(result).values())
    reports = {name: report.each_run[0] for name, report in reports_of(result).items()}
    first = next(iter(reports.values()))
    for given in (data, data if maps is None else maps):
        check_data(first, given)
    named: Mapping[str, Model] = by_name(models)
    subject = f"{len(reports)} models" if len(reports) > 1 else next(iter(reports)) or "Results"
    title = markup.html_text(f"{subject} on {data.info.dataset}")
    if len(reports) == 1:  # the title names it, so no legend has to
        (name,) = reports
        # Several models under other names are one for each row, as `evaluate` takes them.
        only = next(iter(named.values())) if len(named) == 1 else named.get(name, cast(Model, named))
        reports, named = {"": first}, {"": only}
    if missing := [name for name in reports if name not in named]:
        raise InputError(f"the page needs the model named {missing[0]!r}, to draw its forecasts")
    forecasts = {
        name: Forecasts(named[name], data, protocol, report.seed if seed is None else seed)
        for name, report in reports.items()
    }
    if isinstance(result, Comparison):  # the full tables follow the pictures
        result = dataclasses.replace(result, full_tables=False)
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        parts = [
            _HEAD,
            f"<title>{title}</title>\n<h1>{title}</h1>\n<p>{markup.html_text(result.signature)}</p>",
            markup.html(result.tables(), [note for note in result.footnotes() if note.topic in _AT_THE_TOP]),
            "<p>The pictures show each model's first training run.</p>" if has_runs else "",
            *_charts(reports, forecasts, data),
            *_worst_scenes(reports, forecasts, data if maps is None else maps),
            *_details(result),
        ]
    with replacing(path) as temporary:
        temporary.write_text("\n".join(parts) + "\n</html>\n", encoding="utf-8")


def _details(result: Report | Comparison) -> Iterator[str]:
    if isinstance(result, Comparison) and len(result.reports) > 1:
        result = result.showing(full_tables=True)
        yield "<h2>Every metric, interval and test</h2>"
        yield markup.html(result.tables(), [n for n in result.footnotes() if n.topic is Topic.METHOD])
    yield "<h2>Definitions and notes</h2>"
    yield markup.html([], [note for note in result.footnotes() if note.topic not in _AT_THE_TOP])


def _charts(
    reports: Mapping[str, Report], forecasts: Mapping[str, Forecasts], data: Dataset
) -> Iterator[str]:
    calibrations = {name: model.calibration() for name, model in forecasts.items()}
    calibrated = any(calibrations.values())
    figure = new_figure(11.8, 3.6 + 0.2 * len(reports))
    horizon, distribution, *rest = figure.subplots(1, 3 if calibrated else 2)
    charts.plot_horizon(reports, ax=horizon)
    charts.plot_distribution(reports, ax=distribution)
    caption = "The distribution pools all agents."
    if has_modes := any(report.modes != 1 for report in reports.values()):
        caption = f"The horizon follows the mode that ends closest. {caption}"
    if calibrated:
        charts.draw_calibration(calibrations, *rest)
        caption += " A larger dot holds more modes."
    elif has_modes:
        caption += " There is no calibration chart, which needs several modes with probabilities."
    if len({report.modes for report in reports.values()}) > 1:
        caption += " The models differ in their number of modes, so their curves and bars are not a ranking."
    yield _section("Errors", caption, figure)
    if data.info.obs_len > 1 or data.info.slices:
        caption = (
            "n counts agents, pooled over all rows. The turn is the angle between the present velocity and "
            "the way to the last true point. An agent at rest, now or from now on, has no such angle."
        )
        yield _section("Errors by slice", caption, charts.plot_slices(reports, data))


def _worst_scenes(
    reports: Mapping[str, Report], forecasts: Mapping[str, Forecasts], data: Dataset
) -> Iterator[str]:
    if not (worst := _worst(reports)):
        return
    across = min(len(worst), 3)
    down = math.ceil(len(worst) / across)
    entries, abreast = scene_legend(forecasts, data), 3 if any(reports) else 5
    figure = new_figure(max(3.9 * across, 7.5), 4.2 * down + 0.2 * math.ceil(len(entries) / abreast))
    has_usual_sizes = False
    for place, (name, row) in enumerate(worst, 1):
        agents, column = per_agent_of(reports[name]), charts.per_agent_column(reports[name])
        ax, agent = axes(figure.add_subplot(down, across, place)), agents["agent_id"][row]
        batch = draw_scene(ax, data, int(agents["scene"][row]), forecasts, agent)
        has_usual_sizes |= uses_usual_sizes(batch, data.info.unit)
        error = f"{column.key} {markup.cell_text(column.number(agents[column.key][row]))} {column.unit}"
        lines = [
            *([model_labels(reports)[name]] if len(reports) > 1 else []),
            f"{error}, agent {label(agent, 14)}",
        ]
        ax.set_title("\n".join([*lines, ax.get_title("left")]), loc="left", fontsize="small")
    legend(figure, entries, loc="outside upper center", ncols=abreast)
    caption = (
        f"The largest errors{' of each model in turn' if len(reports) > 1 else ''}, with no track or "
        "scenario twice. "
        f"Up to {MOST_MODES} modes are drawn, the more probable ones darker. Both axes have the same scale."
    )
    if has_usual_sizes:
        sizes = (
            f"{length:g} by {width:g} m for a {kind.name.lower()}"
            for kind, (length, width) in USUAL_SIZES.items()
        )
        caption += f" The data records no sizes, so boxes have a usual one: {', '.join(sizes)}."
    yield _section("Worst scenes", caption, figure)


def _worst(reports: Mapping[str, Report]) -> list[tuple[str, int]]:
    """Models with rows of `per_agent`. A bad track is bad in many windows, so each unit comes once."""
    first = next(iter(reports.values()))
    units = Units(first)
    codes, scenes, worst = units.codes(units.kind()), per_agent_of(first)["scene"], []
    free = np.ones(len(codes), bool)
    for turn in range(WORST_SCENES):
        name = list(reports)[turn % len(reports)]
        errors = per_agent_of(reports[name])[charts.per_agent_column(reports[name]).key]
        if len(rows := np.flatnonzero(free & np.isfinite(errors))):
            row = int(rows[errors[rows].argmax()])
            free &= (codes != codes[row]) & (scenes != scenes[row])
            worst.append((name, row))
    return worst


def _section(title: str, caption: str, figure: Figure) -> str:
    """The picture is an image, and not inline SVG, so that nothing in it is part of the page."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<h2>{title}</h2>\n<p>{caption}</p>\n<img alt="{title}" src="{source}">'
