"""Argoverse 2 beside the av2 package: scenarios, a submission, the metrics, and the whole job."""

import dataclasses
import importlib.util
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow.parquet as pq

import jaxeval
from benchmarks.argoverse.files import TEMPLATES, generate
from benchmarks.harness import Case, SelfTimed, Settings
from benchmarks.process import COMMAND_LINE, run_cold
from jaxeval import av2
from jaxeval.av2.scenarios import scenario_files
from jaxeval.av2.scenes import read
from jaxeval.data.scenes import Role

SCENARIOS = {"small": 32, "validation": 24_988}
PEER_SAMPLE = 128  # scenarios that av2 reads, at tens of milliseconds each
_BLOCK = 256  # agents whose distances fit the cache


def cases(settings: Settings) -> Iterator[Case]:
    peer = importlib.import_module("benchmarks.argoverse.peer") if importlib.util.find_spec("av2") else None
    for size in (size for size in settings.sizes if size in SCENARIOS):
        count = SCENARIOS[size]
        split, submission = generate(settings.scratch / f"av2_{count}", count)
        yield from _metrics(size, peer)
        if size == "validation":
            yield _scenarios(split, peer)
            yield _submission(split, submission, peer)
            yield _whole_job(split, submission, peer)


def _metrics(size: str, peer: Any) -> Iterator[Case]:
    count, random = SCENARIOS[size], np.random.default_rng(0)
    target = random.normal(0, 1, (count, 1, 60, 2)).cumsum(axis=2)
    pred = target[:, :, None] + random.normal(0, 0.3, (count, 1, 6, 60, 2)).cumsum(axis=3)
    wide = pred, target, random.dirichlet(np.ones(6), (count, 1))
    narrow = [array.astype(np.float32) for array in wide]
    valid = np.ones(target.shape[:-1], bool)  # av2 takes no mask
    protocol, on_device = jaxeval.protocol("av2"), jax.device_put([*narrow, valid])

    def score(pred: Any, target: Any, probs: Any, valid: Any) -> Any:
        return protocol.tally(pred, target, valid, probs=probs)

    def loop() -> dict[str, float]:
        return peer.means(list(map(peer.single_agent, *(array[:, 0] for array in wide))))

    compiled, looped = jax.jit(score), {"av2 loop": loop} if peer else {}
    peers = looped | {"blocked NumPy": lambda: _blocked(*(array[:, 0] for array in narrow))}
    targets = {name: 70.0 if name in looped else 2.5 for name in peers if size == "validation"}
    name = f"AV2 metrics, {count:,} agents"
    yield Case(name, size, "jit", lambda: compiled(*on_device).compute(), peers, targets, narrow[0].nbytes)
    yield Case(f"{name}, from float64 NumPy", size, "eager", lambda: score(*wide, valid).compute(), looped)


def _blocked(pred: np.ndarray, target: np.ndarray, probs: np.ndarray) -> dict[str, float]:
    ade, fde = np.empty_like(probs), np.empty_like(probs)
    for start in range(0, len(pred), _BLOCK):
        block = np.s_[start : start + _BLOCK]
        squares = np.square(pred[block] - target[block, None])
        distance = np.sqrt(squares[..., 0] + squares[..., 1])
        ade[block], fde[block] = distance.mean(axis=-1), distance[..., -1]
    best, likeliest = ((np.arange(len(pred)), mode) for mode in (fde.argmin(axis=1), probs.argmax(axis=1)))
    values = {
        "minADE_6": ade.min(axis=1),
        "minFDE_6": fde[best],
        "MR_6": fde[best] > 2,
        "brier-minFDE_6": fde[best] + (1 - probs[best]) ** 2,
        "ADE_at_minFDE_6": ade[best],
        "minADE_1": ade[likeliest],
        "minFDE_1": fde[likeliest],
        "MR_1": fde[likeliest] > 2,
        "brier-minFDE_1": fde[likeliest],
    }
    return {key: float(value.mean()) for key, value in values.items()}


def _scenarios(split: Path, peer: Any) -> Case:
    """Both sides give the first scenarios' focal futures."""
    files = scenario_files(split)

    def ours() -> np.ndarray:
        futures = []
        for scenes in read(split).chunks:
            futures.append(scenes.position[scenes.role == Role.SCORED, 50:] + scenes.origin[:, None])
        return np.concatenate(futures)[:PEER_SAMPLE]

    def theirs() -> SelfTimed:
        start = time.perf_counter()
        futures = [peer.focal_future(file) for file in files[:PEER_SAMPLE]]
        return SelfTimed(np.array(futures), (time.perf_counter() - start) * len(files) / PEER_SAMPLE)

    name = f"Read {len(files):,} AV2 scenarios with all their tracks (av2 reads {PEER_SAMPLE}, scaled)"
    return _beside_av2(name, "host", ours, peer and theirs, target=25, repeats=1)


def _submission(split: Path, submission: Path, peer: Any) -> Case:
    """Ours also matches the tracks with the split's, which av2 does not."""
    data = jaxeval.prepare("av2", split, context=False)

    def ours() -> np.ndarray:
        predictions = av2.check_submission(submission, data)
        return predictions.positions[:PEER_SAMPLE]

    def theirs() -> np.ndarray:
        scenarios = sorted(peer.read_submission(submission).items())[:PEER_SAMPLE]
        return np.array([modes for _, (_, tracks) in scenarios for modes in tracks.values()])

    name = f"Read and check an AV2 submission, {len(data):,} scenarios"
    return _beside_av2(name, "host", ours, peer and theirs, target=25)


def _whole_job(split: Path, submission: Path, peer: Any) -> Case:
    files, ids = scenario_files(split), pq.read_table(submission, columns=["scenario_id"])[0].to_pylist()[::6]
    sample = [split / name / f"scenario_{name}.parquet" for name in ids[:TEMPLATES]]

    def ours() -> SelfTimed:
        result = submission.with_name("result.json")
        flags = ["--dataset=av2", f"--data={split}", f"--predictions={submission}", f"--json={result}"]
        run = run_cold(COMMAND_LINE, "score", *flags)
        return dataclasses.replace(run, value=json.loads(result.read_text())["results"]["all"]["metrics"])

    def theirs() -> SelfTimed:
        start = time.perf_counter()
        predictions = peer.read_submission(submission)
        loaded = time.perf_counter()
        futures = [peer.focal_future(file) for file in sample]
        reading = (time.perf_counter() - loaded) * len(files) / len(sample)
        # The scenarios repeat in the order of the submission's rows, so the sample holds every future.
        scoring = time.perf_counter()
        results = []
        for number, (probs, tracks) in enumerate(map(predictions.get, ids)):
            results.append(peer.single_agent(*tracks.values(), futures[number % TEMPLATES], probs))
        means = peer.means(results)
        return SelfTimed(means, loaded - start + reading + time.perf_counter() - scoring)

    name = f"AV2 from raw files to the table, {len(files):,} scenarios (av2 reads {TEMPLATES}, scaled)"
    return _beside_av2(name, "process", ours, peer and theirs, repeats=1)


def _beside_av2(
    name: str, interface: str, ours: Any, theirs: Any, target: float = 0, repeats: int = 7
) -> Case:
    peers = {"av2": theirs} if theirs else {}
    targets = dict.fromkeys(peers, target) if target else {}
    return Case(name, "validation", interface, ours, peers, targets, repeats=repeats)
