"""Turns long recordings into a data set of scenes, by one of the rules for windows."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from jaxeval.data.agent_types import AgentType
from jaxeval.data.cuts import Cut, Rule, SharedForm, in_chunks
from jaxeval.data.plausibility import check_resolution, check_speed, check_unit, in_metres
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Info, Source
from jaxeval.errors import InputError
from jaxeval.limits import MAX_STEPS, check_limit

START_UP_S = 5.0
_NAMED = 5  # in a message
SLIDING_NOTE = (
    "The sliding windows are this project's reading of the buffer in Radwan et al. (2018), "
    "whose own rule was not available."
)
RULES = {
    "complete": Rule(),
    "social_gan": Rule(scored_agents=2, keeps_unscored=False),
    "partial": Rule(future_steps=2),
    "sliding": Rule(observed_steps=2, start_up_s=START_UP_S),
}


class WindowOptions(TypedDict, total=False):
    """The options that a reader of long recordings passes on to `windowed`, which has their defaults."""

    windows: str
    obs_len: int
    pred_len: int


def start_up_steps(seconds: float, dt: float) -> int:
    """The first step at least `seconds` after step 0."""
    return int(np.ceil(seconds / dt - 1e-9))


def check_lengths(obs_len: int, pred_len: int) -> None:
    if obs_len < 1 or pred_len < 1:
        raise InputError(f"obs_len and pred_len must be at least 1, not {obs_len} and {pred_len}")
    check_limit(obs_len + pred_len, MAX_STEPS, "observed and predicted steps")


def windowed(
    rows: Mapping[str, Sequence[Recording]],
    *,
    windows: str = "complete",
    obs_len: int = 8,
    pred_len: int = 12,
    unit: str | None = None,
    agent_type: AgentType = AgentType.UNKNOWN,
    window_stride: int = 1,
    needs_every_row: bool = True,
    advice: Sequence[str] = (),
    **info: Any,
) -> Source:
    """Cuts recordings into overlapping scenes, for a reader to return.

    Args:
        rows: For each row of the results table, its recordings.
        windows: The rule for who is scored: "complete", "social_gan", "partial" or "sliding".
        obs_len: Observed steps.
        pred_len: Predicted steps.
        unit: The unit of the positions, which are converted to metres unless it is "px". Without it they are
            taken as metres, or as their file states, and are refused if the agents' speeds rule that out.
        agent_type: The type of every agent, unless the recordings have a slice called `type`.
        window_stride: Steps from one present to the next.
        needs_every_row: Whether to refuse a row in which no window fits. False leaves that row out.
        advice: Sentences that end the refusal if the tracks are too short for any window.
        **info: The remaining fields of `Info`. `dataset`, `version` and `dt` are required.
    """
    if windows not in RULES:
        raise InputError(f"unknown windows {windows!r}: choose from {', '.join(RULES)}")
    check_lengths(obs_len, pred_len)
    info.setdefault("protocol", "eth_ucy")
    if windows == "sliding":
        info["notes"] = (*info.get("notes", ()), SLIDING_NOTE)
    check_unit(unit)
    rows = {name: [in_metres(recording, unit) for recording in row] for name, row in rows.items()}
    recordings = [recording for row in rows.values() for recording in row]
    info["unit"] = _unit_of_results(recordings, unit)
    if unit not in (None, info["unit"]):
        info["options"] = {**info.get("options", {}), "unit": unit}
    described = Info(windows=windows, obs_len=obs_len, pred_len=pred_len, rows=tuple(rows), **info)
    for recording in recordings:
        check_resolution(recording)
        if unit is None and described.unit == "m":
            check_speed(recording, described.dt, described.slices.get("type", ()))

    rule = RULES[windows]
    start_up = start_up_steps(rule.start_up_s, described.dt)
    cuts = {name: [Cut(r, described, rule, start_up, window_stride) for r in rows[name]] for name in rows}
    if empty := [name for name, row in cuts.items() if not any(len(cut.present_frames) for cut in row)]:
        if needs_every_row or len(empty) == len(cuts):
            refused = [cut for name in (empty[:1] if needs_every_row else empty) for cut in cuts[name]]
            raise InputError(_why_no_window(refused, described, advice))
        cuts = {name: row for name, row in cuts.items() if name not in empty}
        more = f" and {len(empty) - _NAMED} more" if len(empty) > _NAMED else ""
        note = f"No window fits {', '.join(empty[:_NAMED])}{more}."
        described = dataclasses.replace(described, rows=tuple(cuts), notes=(*described.notes, note))
    form = SharedForm.of(recordings, agent_type)
    scene_count = sum(len(cut.present_frames) for row in cuts.values() for cut in row)
    return Source(described, in_chunks(cuts.values(), form), scene_count)


windowed_pedestrians = functools.partial(windowed, agent_type=AgentType.PEDESTRIAN)


def _why_no_window(cuts: Sequence[Cut], info: Info, advice: Sequence[str]) -> str:
    longest = max((cut.longest_run for cut in cuts), default=0)
    if not any(cut.has_whole_window for cut in cuts):
        cause = ". ".join(
            [f"the longest unbroken track has {longest} steps", *([" ".join(advice)] if advice else [])]
        )
    elif not any(cut.has_target for cut in cuts):
        cause = "no agent with a whole window is marked in the column of targets"
    elif RULES[info.windows].scored_agents > 1:
        cause = "it needs at least two agents that are there for all of it. Use --windows=complete"
    else:
        cause = "each whole window is skipped by --window_stride, or lies in the rule's start-up time"
    names = ", ".join(cut.recording.name for cut in cuts[:_NAMED])
    return f"no {info.windows} window of {info.obs_len} + {info.pred_len} steps fits {names}: {cause}"


def _unit_of_results(recordings: Sequence[Recording], unit: str | None) -> str:
    in_pixels = {(recording.unit or unit) == "px": recording.name for recording in recordings}
    if len(in_pixels) > 1:
        raise InputError(
            f"{in_pixels[True]} is in pixels and {in_pixels[False]} is not: read each on its own"
        )
    return "px" if True in in_pixels else "m"
