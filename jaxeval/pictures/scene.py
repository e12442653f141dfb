"""One scene from above: the history, the truth and the predicted modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxeval.data.predictions.value import counted_modes
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.evaluation.models import Model
from jaxeval.forecast import Forecast
from jaxeval.pictures.forecasts import Forecasts, models_by_name
from jaxeval.pictures.roads import LANES, box_sizes, draw_boxes, draw_map
from jaxeval.pictures.style import (
    LegendEntry,
    Style,
    axes,
    figure_of,
    label,
    legend,
    line_style,
    model_labels,
)

MOST_MODES = 20
_LEAST_WIDTH = {"m": 4.0, "px": 100.0}
_LEAST_MAP_WIDTH = 30.0  # enough to make out the road
_HISTORY: Style = {"color": "black", "linewidth": 2}
_TRUTH: Style = {"color": "black", "linewidth": 1.5, "linestyle": (0, (2, 1.2))}
_OTHERS: Style = {"color": "0.72", "linewidth": 1}


def plot_scene(
    data: Dataset,
    index: int,
    models: Model | Mapping[str, Model] | None = None,
    protocol: object = None,
    *,
    agent_id: str | int | None = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Draws a scene on equal axes, in the data's own coordinates, with its map and boxes if it has them.

    Args:
        data: From `prepare` or `load`.
        index: The scene's `Batch.index`, which `Report.per_agent` holds as "scene".
        models: What `evaluate` takes, or several by name. Each shows its 20 most probable modes, the more
            probable ones darker.
        protocol: As given to `evaluate`.
        agent_id: Shows this agent's modes alone, and closes in on it. The default is every scored agent.
        seed: As given to `evaluate`, to draw the samples that it scored.
        ax: Where to draw. The default is a new figure.
    """
    given: Mapping[str, Model] = {} if models is None else models_by_name(models, data)
    forecasts = {name: Forecasts(model, data, protocol, seed) for name, model in given.items()}
    own_figure, ax = ax is None, axes(ax, 5.5, 5.8)
    draw_scene(ax, data, index, forecasts, agent_id)
    entries = scene_legend(forecasts, data)
    if own_figure:  # below the axes, where it hides no path
        legend(figure_of(ax), entries, loc="outside lower center", ncols=2 if any(forecasts) else 3)
    else:
        legend(ax, entries)
    return figure_of(ax)


def draw_scene(
    ax: Axes, data: Dataset, index: int, models: Mapping[str, Forecasts], agent_id: str | int | None
) -> Batch:
    """Returns the scene that it drew."""
    multi_agent = any(model.multi_agent for model in models.values())
    batch = data.select(context=True, multi_agent=multi_agent).scene(index)
    chosen = _chosen(batch, agent_id)
    history = _paths(batch, batch.observed.position[0], batch.observed.valid[0])
    future = np.concatenate([history[:, -1:], _paths(batch, batch.target[0], batch.target_valid[0])], axis=1)
    others, sizes = ~chosen & batch.observed.valid[0, :, -1], box_sizes(batch, data.info.unit)
    has_box = sizes.all(axis=1)

    ax.add_collection(LineCollection(list(history[others]), **_OTHERS))
    ax.add_collection(LineCollection(list(future[others]), **{**_TRUTH, **_OTHERS}))
    _dots(ax, history[others & ~has_box, -1], 10, _OTHERS["color"])
    draw_boxes(ax, batch, sizes, others, facecolor="0.85", edgecolor="0.55", linewidth=0.6, zorder=2.2)
    draw_boxes(ax, batch, sizes, chosen, facecolor="0.45", edgecolor="black", linewidth=0.8, zorder=2.3)
    shown = [history[chosen], future[chosen]]
    for place, model in enumerate(models.values()):
        paths, strength = _modes(*model.scene(index), agent_id)
        style = line_style(place)
        # A lone mode lies above a fan of them. Ends lie above everything, or a standstill would not show.
        lone = len(paths) <= chosen.sum()
        ax.add_collection(
            LineCollection(list(paths), linewidth=1.3, alpha=strength, zorder=2.65 if lone else 2.4, **style)
        )
        size, order = (42, 5) if lone else (13, 6)
        _dots(ax, paths[:, -1], size, style["color"], alpha=strength, zorder=order)
        shown.append(paths)
    for path, style in ((history, _HISTORY), (future, _TRUTH)):
        # Joined across gaps, or a track that is seen at every other step would not show.
        lines = [line[np.isfinite(line[:, 0])] for line in path[chosen]]
        ax.add_collection(LineCollection(lines, zorder=3, **style))
    _dots(ax, history[chosen & ~has_box, -1], 50, "black", zorder=4)
    _dots(ax, history[chosen & has_box, -1], 12, "black", zorder=4)
    ends = np.reshape([line[-1] for line in lines if len(line)], (-1, 2))
    _dots(ax, ends, 110, "white", marker="*", edgecolors="black", linewidths=0.8, zorder=7)
    least = _LEAST_WIDTH[data.info.unit] if batch.observed.map is None else _LEAST_MAP_WIDTH
    _frame(ax, np.concatenate([paths.reshape(-1, 2) for paths in shown]), data.info.unit, least)
    draw_map(ax, batch)
    ax.set_title(f"{label(batch.recording[0], 36)}, frame {batch.frame[0]}", loc="left", fontsize="small")
    return batch


def scene_legend(models: Mapping[str, Forecasts], data: Dataset) -> list[LegendEntry]:
    names = model_labels(models).values()
    star: Style = {"marker": "*", "markerfacecolor": "white", "markersize": 9, "markeredgewidth": 0.8}
    return [
        (Line2D([], [], marker="o", markersize=5, **_HISTORY), "history"),
        (Line2D([], [], **_TRUTH, **star), "true future"),
        *((Line2D([], [], **line_style(i)), name or "forecast") for i, name in enumerate(names)),
        (Line2D([], [], **_OTHERS), "other agents"),
        *([(Line2D([], [], **LANES), "lanes")] if data.has_maps else []),
    ]


def _dots(ax: Axes, points: np.ndarray, size: float, colour: str, **style: Any) -> None:
    ax.scatter(points[:, 0], points[:, 1], size, colour, **{"linewidths": 0, **style})


def _chosen(batch: Batch, agent_id: str | int | None) -> np.ndarray:
    if agent_id is None:
        return batch.scored[0]
    chosen = batch.scored[0] & (batch.agent_id[0].astype(str) == str(agent_id))
    if not chosen.any():
        raise InputError(f"agent {agent_id} is not scored in scene {batch.index[0]}")
    return chosen


def _paths(batch: Batch, positions: np.ndarray, valid: np.ndarray | bool = True) -> np.ndarray:
    return np.where(np.expand_dims(valid, -1), positions + batch.origin[0], np.nan)


def _modes(batch: Batch, forecast: Forecast, agent_id: str | int | None) -> tuple[np.ndarray, np.ndarray]:
    """`[N, 1 + T, 2]` the chosen agents' modes from the present on, and how dark to draw each."""
    chosen = _chosen(batch, agent_id)
    positions = forecast.positions[0, chosen]
    weights = np.ones(positions.shape[:2]) if forecast.probs is None else forecast.probs[0, chosen]
    exists = counted_modes(forecast.mode_valid, forecast.positions.shape[:3])[0, chosen]
    weights = np.where(exists, np.nan_to_num(weights.astype(float)), -np.inf)
    agent, kept = np.arange(len(weights))[:, None], np.argsort(-weights, kind="stable")[:, :MOST_MODES]
    weights, positions = weights[agent, kept], _paths(batch, positions[agent, kept])
    present = _paths(batch, batch.last_position[0, chosen], batch.observed.valid[0, chosen, -1])
    present = np.broadcast_to(present[:, None, None], (*kept.shape, 1, 2))
    relative = np.clip(weights / np.maximum(weights[:, :1], 1e-12), 0, 1)
    darkest = 1.0 if kept.shape[1] <= 6 else 0.55
    drawn = weights > -np.inf
    return np.concatenate([present, positions], axis=2)[drawn], darkest * (0.3 + 0.7 * relative[drawn])


def _frame(ax: Axes, points: np.ndarray, unit: str, least_width: float) -> None:
    """A square around the points, with equal scales."""
    points = points[np.isfinite(points).all(axis=1)]
    low, high = points.min(axis=0), points.max(axis=0)
    (x, y), reach = (low + high) / 2, 0.58 * max(*(high - low), least_width)
    ax.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach), aspect="equal")
    ax.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})")
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    ax.ticklabel_format(useOffset=False, style="plain")
    if unit == "px":  # an image's rows count downward
        ax.invert_yaxis()
