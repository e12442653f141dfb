"""Times jaxeval beside its peers, after checking that they agree."""

import dataclasses
import functools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

SIZES = ("small", "validation", "tenfold")
OURS = "jaxeval"
_LIMIT_TURNS = 8
_TURN_S, _REPEATED_S, _ENOUGH_S, _SLOW_S = 0.05, 0.8, 2.0, 5.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the suite's flags tell each area.

    Attributes:
        sizes: Which of `SIZES` to yield: 32 scenes, a real validation set's size, ten times that.
        scratch: A folder for generated inputs. It may hold those of an earlier run.
        data: The folder of real data, if there is one.
        waymo_python: A Python that has the official Waymo op, if there is one.
        compiled_peers: Include torch.compile and Numba, which take seconds to compile for each shape.
    """

    sizes: tuple[str, ...]
    scratch: Path
    data: Path | None = None
    waymo_python: Path | None = None
    compiled_peers: bool = True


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
        repeats: Rounds of timed calls. A call that takes seconds is timed once.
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


def _resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _first_call(function: Callable[[], Any]) -> SelfTimed:
    """With its peak memory: what the call says, or else, on Linux, how far it raised this process's."""
    if sys.platform != "linux":
        return _call(function)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own high-water mark
    before = _resident_bytes("VmRSS")
    result = _call(function)
    return dataclasses.replace(result, peak_bytes=result.peak_bytes or _resident_bytes("VmHWM") - before)


@functools.cache
def read_limit() -> float:
    """Bytes a second at which the default device sums a 256 MB array: the best of several tries."""
    array, total = jnp.ones(2**26, jnp.float32), jax.jit(jnp.sum)
    times = [seconds for _ in range(_LIMIT_TURNS) for seconds in _turn(lambda: total(array))]
    return array.nbytes / min(times)


def run_case(case: Case) -> dict[str, Any]:
    """Checks agreement on a first call, then takes medians over rounds in which the sides take turns."""
    sides = {OURS: case.ours, **case.peers}
    first = {name: _first_call(function) for name, function in sides.items()}
    for name in case.peers:
        if first[name].value is not None:
            ours, theirs = (jax.tree.leaves(first[side].value) for side in (OURS, name))
            for pair in zip(ours, theirs, strict=True):
                np.testing.assert_allclose(
                    *pair, case.tolerance, case.tolerance, err_msg=f"{case.name}, {name}"
                )
    times: dict[str, list[float]] = {name: [] for name in sides}
    compiles = case.interface in ("jit", "eager")
    for _ in range(case.repeats):
        for name, function in sides.items():
            # A slow first call stands as the timing, unless it may have been compiling.
            if sum(times[name]) < _ENOUGH_S and (compiles or name == OURS or first[name].seconds < _SLOW_S):
                times[name] += _turn(function)
    seconds = {name: statistics.median(times[name] or [first[name].seconds]) for name in sides}
    speed_up = {name: seconds[name] / seconds[OURS] for name in case.peers}
    return {
        "name": case.name,
        "size": case.size,
        "interface": case.interface,
        "seconds": seconds,
        "speed_up": speed_up,
        "targets": dict(case.targets),
        "gap": min(
            (speed_up[name] / least for name, least in case.targets.items() if name in speed_up), default=None
        ),
        "compile_s": max(0.0, first[OURS].seconds - seconds[OURS]) if compiles else None,
        "peak_bytes": first[OURS].peak_bytes,
        "input_bytes": case.input_bytes,
        "share_of_read_limit": case.input_bytes and case.input_bytes / seconds[OURS] / read_limit(),
    }


def _turn(function: Callable[[], Any]) -> list[float]:
    """Several calls if they are short, less the first, which shares the cores with another side's threads."""
    deadline = time.perf_counter() + _TURN_S
    times = [_call(function).seconds]
    while time.perf_counter() < deadline or (len(times) == 1 and times[0] < _REPEATED_S):
        times.append(_call(function).seconds)
    return times[1:] or times
