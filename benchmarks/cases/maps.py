"""Preparing driving data with maps, on one core and on all, and what reading prepared data costs."""

import functools
import importlib
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jaxeval
from benchmarks.argoverse import files as av2_files
from benchmarks.argoverse.maps import add_maps
from benchmarks.harness import Case, SelfTimed, Settings
from benchmarks.process import run_cold
from benchmarks.waymo import maps as waymo_maps
from jaxeval.av2.scenarios import scenario_files
from jaxeval.data.store.arrays import StoredArray
from jaxeval.waymo.files.maps import scenario_map
from jaxeval.waymo.files.records import read_records

# A tenth of the larger size is also prepared, to show that memory does not grow. Waymo's take 1 MB each.
SCENARIOS = {"av2": {"small": 32, "validation": 24_988}, "waymo": {"small": 32, "validation": 8_000}}
PEER_SAMPLE = 32  # scenarios that av2 reads, at tens of milliseconds each

_PREPARE = """
import json, os, sys, time
import jaxeval
dataset, split, cores = sys.argv[1:]
if cores == "one":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
prepare, start = jaxeval.prepare, time.perf_counter()
data = prepare(dataset, split, maps=True)
seconds = time.perf_counter() - start
print(json.dumps([list("".join(data.signature_fields(reads_context=True).values()).encode()), seconds]))
"""


def cases(settings: Settings) -> Iterator[Case]:
    if "small" in settings.sizes:
        yield from _waymo_maps(settings)
    for size in (size for size in settings.sizes if size in SCENARIOS["av2"]):
        split = _split("av2", SCENARIOS["av2"][size], settings)
        yield _av2_maps(split, size)
        if sys.platform == "linux":
            for dataset in SCENARIOS:
                yield from _every_core(dataset, size, settings)
        stores = {"AV2": jaxeval.prepare("av2", split)}
        if settings.data is not None and size == "validation":
            stores["ETH/UCY"] = jaxeval.prepare("eth_ucy", settings.data / "eth_ucy")
        for (name, data), shuffle in itertools.product(stores.items(), (False, True)):
            yield _checksums(name, data, size, shuffle=shuffle)
        if sys.platform == "linux":
            yield cold_batches(stores["AV2"], size)


def _split(dataset: str, count: int, settings: Settings) -> Path:
    if dataset == "waymo":
        return waymo_maps.generate(settings.scratch / f"waymo_maps_{count}", count)
    split, _ = av2_files.generate(settings.scratch / f"av2_maps_{count}", count)
    add_maps(split)
    return split


def _av2_maps(split: Path, size: str) -> Case:
    """Both sides give the first scenarios' centrelines. Ours also writes the store."""
    files = scenario_files(split)

    def ours() -> SelfTimed:
        start = time.perf_counter()
        data = jaxeval.prepare("av2", split, maps=True)
        seconds, lanes = time.perf_counter() - start, []
        for batch in map(data.scene, range(PEER_SAMPLE)):
            road_map = batch.observed.map
            assert road_map is not None
            is_lane = road_map.valid[..., 0] & (road_map.type <= jaxeval.MapType.LANE_BUS)
            lanes.append(batch.to_world(road_map.points)[is_lane])
        return SelfTimed(lanes, seconds)

    def theirs() -> SelfTimed:
        peer = importlib.import_module("benchmarks.argoverse.peer")
        start, lanes = time.perf_counter(), []
        for file in files[:PEER_SAMPLE]:
            peer.focal_future(file)
            lanes.append(peer.centrelines(file))
        return SelfTimed(lanes, (time.perf_counter() - start) * len(files) / PEER_SAMPLE)

    peers = {"av2": theirs} if importlib.util.find_spec("av2") else {}
    targets = dict.fromkeys(peers, 25.0) if size == "validation" else {}
    name = f"Prepare {len(files):,} AV2 scenarios with maps (av2 reads {PEER_SAMPLE}, scaled)"
    return Case(name, size, "host", ours, peers, targets, tolerance=1e-3, repeats=1)


def _waymo_maps(settings: Settings) -> Iterator[Case]:
    payloads = {"generated": waymo_maps.map_message(np.random.default_rng(0)).SerializeToString()}
    if settings.data is not None:
        for number, path in enumerate(sorted(settings.data.glob("waymo/real/scenarios/*.tfrecord")), 1):
            payloads[f"real record {number}"] = next(read_records(path))
    for label, payload in payloads.items():

        def ours(payload: bytes = payload) -> np.ndarray:
            return scenario_map(payload, 11, "").points

        def loop(payload: bytes = payload) -> np.ndarray:
            features, _ = waymo_maps.read_map_plainly(payload, 11)
            return np.concatenate([points for _, points in features])

        name, peer = f"Read a Waymo map of {len(ours()):,} points, {label}", "protobuf loop"
        yield Case(name, "small", "host", ours, {peer: loop}, {peer: 5}, tolerance=0)


def _every_core(dataset: str, size: str, settings: Settings) -> Iterator[Case]:
    """Both sides give the store's hashes. The peak is that of the process which writes the store."""
    most = SCENARIOS[dataset][size]
    for count in (most // 10, most) if size == "validation" else (most,):
        split = _split(dataset, count, settings)
        every, one = (
            functools.partial(run_cold, _PREPARE, dataset, split, cores, own_clock=True)
            for cores in ("all", "one")
        )
        name = f"Prepare {count:,} {dataset} scenarios with maps on every core"
        targets = {"one core": 1.7} if size == "validation" and count == most else {}
        yield Case(name, size, "process", every, {"one core": one}, targets, tolerance=0, repeats=1)


def _checksums(name: str, data: jaxeval.Dataset, size: str, *, shuffle: bool) -> Case:
    """A speed-up of 0.9 means that checksums take a tenth of the time."""

    def first_epoch() -> int:
        batches = jaxeval.load(data.path).batches(32 if name == "AV2" else 256, shuffle=shuffle)
        return sum(int(batch.scored.sum()) for batch in batches)

    def unchecked() -> int:
        with mock.patch.multiple(StoredArray, _check=_nothing, _check_each_page=_nothing):
            return first_epoch()

    label = f"First epoch of {len(data):,} {name} scenes, {'shuffled' if shuffle else 'in order'}"
    targets = {"no checksums": 0.9} if size == "validation" else {}
    return Case(label, size, "host", first_epoch, {"no checksums": unchecked}, targets)


def _nothing(*arguments: object) -> None:
    pass


def cold_batches(data: jaxeval.Dataset, size: str, count: int = 60) -> Case:
    """Gigabytes stand in for seconds, so a speed-up of 2/3 means 1.5 bytes read for each one used."""
    paths = list(data.path.rglob("*.npy"))

    def batches() -> Iterator[jaxeval.Batch]:
        return itertools.islice(jaxeval.load(data.path).batches(32, seed=0), count)

    def bytes_read() -> SelfTimed:
        for path in paths:
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = _bytes_from_disk()
        for _ in batches():
            pass
        return SelfTimed(None, max(_bytes_from_disk() - before, 1) / 1e9)

    def bytes_used() -> SelfTimed:
        used = 0
        for batch in batches():
            tracks = (*batch.observed[:4], batch.target, batch.target_valid, batch.target_heading)
            agents = int(np.count_nonzero(batch.agent_id))
            used += agents * sum(array[0, 0].nbytes for array in jax.tree.leaves(tracks))
        return SelfTimed(None, used / 1e9)

    name = f"Shuffled batches of {len(data):,} AV2 scenes outside the page cache (in GB read, not seconds)"
    targets = {"bytes used": 1 / 1.5} if size == "validation" else {}
    return Case(name, size, "host", bytes_read, {"bytes used": bytes_used}, targets, repeats=1)


def _bytes_from_disk() -> int:
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])
