"""Waymo's metrics beside the official op, its records beside a plain loop, and a whole split's memory."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Case, SelfTimed, Settings
from benchmarks.process import run_cold
from benchmarks.waymo import official, synthetic
from benchmarks.waymo.plain import read_plainly
from jaxeval.waymo import motion_metrics, read_scenarios

# The op holds 3 MB a scenario, so it cannot take a whole split on most machines.
OP_SCENARIOS = {"small": 32, "validation": 512}
SPLIT_SCENARIOS = {"validation": 44_000}


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        if size in OP_SCENARIOS:
            yield from _metrics(size, settings)
        if size in SPLIT_SCENARIOS:
            scenarios = SPLIT_SCENARIOS[size]
            name = f"Waymo metrics streamed, {scenarios:,} scenarios of 128 agents"
            yield Case(name, size, "process", functools.partial(_stream, scenarios), {}, repeats=1)
    if "small" in settings.sizes:
        for label, path in _record_files(settings).items():
            ours, plain = functools.partial(_read, path), functools.partial(read_plainly, path)
            peer = "protobuf loop"
            yield Case(f"Read Waymo {label}", "small", "host", ours, {peer: plain}, {peer: 5}, tolerance=0)


def _metrics(size: str, settings: Settings) -> Iterator[Case]:
    """The op's worker lives while the case is yielded. Our side also computes soft mAP."""
    arrays = synthetic.op_arrays(0, OP_SCENARIOS[size])

    def ours() -> dict[str, np.ndarray]:
        tables = motion_metrics(**arrays)
        return {name: tables[name] for name in official.METRICS}

    with contextlib.ExitStack() as stack:
        peers = {}
        if settings.waymo_python is not None:
            config = dataclasses.asdict(synthetic.CHALLENGE)
            op = official.official_op(str(settings.waymo_python), arrays, config)
            peers["official op"] = stack.enter_context(op)
        name = f"Waymo metrics, {OP_SCENARIOS[size]} scenarios of 128 agents, 8 predicted"
        targets = dict.fromkeys(peers, 50.0) if size == "validation" else {}
        yield Case(name, size, "eager", ours, peers, targets, tolerance=1e-5)


def _stream(scenarios: int) -> SelfTimed:
    return run_cold(f"from benchmarks.waymo.stream import main; main({scenarios})", own_clock=True)


def _record_files(settings: Settings) -> dict[str, Path]:
    messages = synthetic.scenario_messages(synthetic.op_arrays(0, 4))
    made = synthetic.write_records(settings.scratch / "waymo.tfrecord", messages)
    files = {"records, 4 synthetic scenarios of 128 tracks": made}
    if settings.data is not None:
        for path in sorted(settings.data.glob("waymo/real/scenarios/*.tfrecord")):
            files[f"record, real, {len(next(read_scenarios(path)).object_id)} tracks"] = path
    return files


def _read(path: Path) -> list[tuple[Any, Any]]:
    return [(scenario.states, scenario.valid) for scenario in read_scenarios(path)]
