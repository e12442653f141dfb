"""Times jaxeval beside its peers, after checking that they agree."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

SIZES = ("small", "validation", "tenfold")


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the suite's flags tell each area.

    Attributes:
        sizes: Which of `SIZES` to yield: 32 scenes, a real validation set's size, ten times that.
        scratch: A folder for generated inputs. It may hold those of an earlier run.
        data: The folder of real data, if there is one.
        waymo_python: A Python that has the official Waymo op, if there is one.
    """

    sizes: tuple[str, ...]
    scratch: Path
    data: Path | None = None
    waymo_python: Path | None = None


@dataclasses.dataclass(frozen=True)
class SelfTimed:
    """What a call returns when it keeps its own clock: a subprocess, or a sample scaled to the whole."""

    value: Any
    seconds: float
    peak_bytes: int | None = None


@dataclasses.dataclass(frozen=True)
class Case:
    """One row of the suite.

    Attributes:
        name: What is computed, with its shape.
        size: One of `SIZES`.
        interface: "eager", "jit", "host" or "process".
        ours: Does the job with jaxeval and returns a pytree of numbers, or a `SelfTimed` one.
        peers: The same job by others, returning the same numbers. None is not compared.
        targets: The least speed-up wanted over a peer.
        input_bytes: Given for work that is bound by memory, to report its share of the read limit.
        tolerance: Absolute and relative, for the agreement check.
        repeats: Timed calls of each side. A call that takes seconds is timed once.
    """

    name: str
    size: str
    interface: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    input_bytes: int | None = None
    tolerance: float = 1e-4
    repeats: int = 7


def _call(function: Callable[[], Any]) -> SelfTimed:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return result if isinstance(result, SelfTimed) else SelfTimed(result, time.perf_counter() - start)


def run_case(case: Case) -> dict[str, Any]:
    """The medians of alternating calls after a first, and each peer's time over ours."""
    sides = {"jaxeval": case.ours, **case.peers}
    first = {name: _call(function) for name, function in sides.items()}
    for name in case.peers:
        if first[name].value is not None:
            pairs = zip(
                jax.tree.leaves(first["jaxeval"].value), jax.tree.leaves(first[name].value), strict=True
            )
            for ours, theirs in pairs:
                np.testing.assert_allclose(
                    ours, theirs, case.tolerance, case.tolerance, err_msg=f"{case.name}, {name}"
                )
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(case.repeats):
        for name, function in sides.items():
            if sum(times[name]) < 2 and (name == "jaxeval" or first[name].seconds < 5):
                times[name].append(_call(function).seconds)
    seconds = {name: statistics.median(times[name] or [first[name].seconds]) for name in sides}
    return {
        "name": case.name,
        "seconds": seconds,
        "speed_up": {name: seconds[name] / seconds["jaxeval"] for name in case.peers},
        "peak_bytes": first["jaxeval"].peak_bytes,
    }
