"""What the pictures share: colours, axes, and labels that stay text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import ScaledTranslation

from jaxeval.errors import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("-", "--", ":", "-.")
_LABEL_CHARACTERS, _NAME_CHARACTERS, _CONTEXT_CHARACTERS = 48, 36, 5
_AXIS_TITLE_INCHES = 0.55
_T = TypeVar("_T")

# matplotlib's keywords, whose types differ from one to the next.
Style = dict[str, Any]
LegendEntry = tuple[Artist | Container, str]


def line_style(index: int) -> Style:
    """The look of the index-th model."""
    rounds, colour = divmod(index, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[rounds % len(_DASHES)]}


def label(text: object, limit: int = _LABEL_CHARACTERS) -> str:
    """Users' text, shortened in the middle, and never read as mathtext."""
    shown = printable(str(text))
    if len(shown) > limit:
        shown = f"{shown[: limit // 3]}…{shown[limit // 3 - limit + 1 :]}"
    return shown.replace("$", r"\$")


def model_labels(names: Iterable[str]) -> dict[str, str]:
    """For each name, a `label` that fits under a third of the page and tells it from the others."""
    alike: dict[str, list[str]] = {}
    for name in (labels := dict.fromkeys(names, "")):
        alike.setdefault(label(name, _NAME_CHARACTERS), []).append(name)
    for shown, group in alike.items():
        differing = (i for i, letters in enumerate(zip(*group, strict=False)) if len(set(letters)) > 1)
        start = max(next(differing, min(map(len, group))) - _CONTEXT_CHARACTERS, 0)
        parts = [f"…{name[start:][: _NAME_CHARACTERS - 2]}…" for name in group]
        if len(set(parts)) < len(group):
            parts = [f"{number}: {part}" for number, part in enumerate(parts, 1)]
        labels |= dict(zip(group, map(label, parts), strict=True)) if len(group) > 1 else {group[0]: shown}
    return labels


def by_name(given: _T | Mapping[str, _T]) -> Mapping[str, _T]:
    """Several things by name, or one with none."""
    return given if isinstance(given, Mapping) else {"": given}


def new_figure(width: float, height: float) -> Figure:
    """Not through pyplot, so it needs no display and is freed when dropped."""
    return Figure((width, height), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08))


def axes(ax: Axes | None, width: float = 5.0, height: float = 4.0) -> Axes:
    ax = new_figure(width, height).subplots() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    return ax


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure  # through a subfigure, if it is in one
    assert isinstance(figure, Figure)
    return figure


def legend(owner: Axes | Figure, entries: Sequence[LegendEntry], **options: Any) -> None:
    """Takes handles with their `label`s. They are set afterwards, as matplotlib may drop "_name"."""
    if entries := [(handle, text) for handle, text in entries if text]:
        handles, texts = zip(*entries, strict=True)
        drawn = owner.legend(handles, ["x"] * len(handles), frameon=False, fontsize="small", **options)
        for shown, text in zip(drawn.get_texts(), texts, strict=True):
            shown.set_text(text)


def legend_below(ax: Axes, entries: Sequence[LegendEntry]) -> None:
    """Under the axis's title, where no name can hide a curve."""
    below = ax.transAxes + ScaledTranslation(0, -_AXIS_TITLE_INCHES, figure_of(ax).dpi_scale_trans)
    legend(ax, entries, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below, borderaxespad=0)
