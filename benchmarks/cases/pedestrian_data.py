"""Preparing pedestrian data: ETH/UCY beside a window-by-window loop, each reader, and large tables."""

import functools
import importlib.util
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow.csv

import jaxeval
from benchmarks.harness import Case, Settings
from benchmarks.process import run_cold
from jaxeval.data.prediction_files import read_predictions
from jaxeval.data.readers import eth_original, eth_ucy, sdd, tracks, ucy_original
from jaxeval.data.tables.columns import Schema
from jaxeval.data.tables.ndjson import read_ndjson
from jaxeval.data.tables.sources import read_table
from jaxeval.files import replacing

TABLE_ROWS = {"small": 10_000, "validation": 1_000_000, "tenfold": 10_000_000}
LOOP = "Social-GAN's loader, re-implemented"
_AGENTS_AT_ONCE, _TRACK_FRAMES = 25, 100
_PREPARE_TRACKS = """
import json, sys, time
from jaxeval import prepare
start = time.perf_counter()
print(json.dumps([prepare("tracks", sys.argv[1], {}).agent_count, time.perf_counter() - start]))
"""


def cases(settings: Settings) -> Iterator[Case]:
    if settings.data is not None and "validation" in settings.sizes:
        yield from _real_files(settings.data)
    for size in settings.sizes:
        rows = TABLE_ROWS[size]
        path = tracks_file(settings.scratch, rows)
        yield _table_case(f"Read a CSV of {rows:,} rows", size, path, tracks.SCHEMA, ("x", "y"), {})
        for name, file, option in (
            (f"Prepare a CSV of {rows:,} rows", path, "dt=0.4"),
            (
                f"Resample and prepare a log of {rows:,} rows",
                log_file(settings.scratch, rows),
                "resample=0.4",
            ),
        ):
            prepare = functools.partial(run_cold, _PREPARE_TRACKS.format(option), file, own_clock=True)
            yield Case(name, size, "process", prepare, {}, repeats=1)


def _real_files(data: Path) -> Iterator[Case]:
    def prepare() -> tuple[int, int]:
        prepared = jaxeval.prepare("eth_ucy", data, windows="social_gan")
        return len(prepared), prepared.agent_count

    files = [data / "eth_ucy" / f"{name}.txt" for names in eth_ucy.TEST_RECORDINGS.values() for name in names]
    loops: dict[str, Callable[[], object]] = {
        LOOP: functools.partial(window_by_window, files, fit_curves=True),
        "the same without its curve fits": functools.partial(window_by_window, files, fit_curves=False),
    }
    yield Case(
        "Prepare ETH/UCY's five test sets", "validation", "host", prepare, loops, {LOOP: 20}, tolerance=0
    )

    spaces = {"sep": r"\s+", "header": None}
    for name, file, schema, fields, columns in (
        ("four columns", "eth_ucy/students001.txt", eth_ucy.SCHEMA, ("x", "y"), [2, 3]),
        ("ETH obsmat", "eth_original/seq_eth/obsmat.txt", eth_original.SCHEMA, ("x", "y"), [2, 4]),
        ("Stanford Drone", "sdd/hyang/video9/annotations.txt", sdd.SCHEMA, ("xmin", "ymin"), [1, 2]),
    ):
        yield _table_case(f"Read {name}", "validation", data / file, schema, fields, spaces, columns)

    splines = data / "ucy_original"
    yield Case("Read UCY's splines", "validation", "host", lambda: ucy_original.read(splines).scene_count, {})

    lcas = data / "lcas" / "lcas.ndjson"
    loop = {"json loop": functools.partial(_json_loop, lcas)}
    yield Case("Read L-CAS", "validation", "host", lambda: read_ndjson(lcas)[1].points(), loop)
    if importlib.util.find_spec("trajnetplusplustools"):
        yield from _trajnetpp(data)


def _table_case(
    name: str,
    size: str,
    path: Path,
    schema: Schema,
    fields: tuple[str, str],
    options: Mapping[str, str | None],
    columns: list[int] | None = None,
) -> Case:
    def with_pandas() -> np.ndarray:
        import pandas

        wanted: list[int | str] = [*(columns or fields)]
        return pandas.read_csv(path, **options)[wanted].to_numpy(float)

    peers = {"pandas": with_pandas} if importlib.util.find_spec("pandas") else {}
    targets = dict.fromkeys(peers, 1.0) if size != "small" else {}
    if not options:  # the parser that jaxeval uses, with nothing around it
        peers["pyarrow alone"] = lambda: np.stack(list(pyarrow.csv.read_csv(path).select(fields)), axis=1)
    return Case(
        name, size, "host", lambda: read_table(path, schema).points(*fields), peers, targets, tolerance=1e-9
    )


def _trajnetpp(data: Path) -> Iterator[Case]:
    from trajnetplusplustools import Reader

    peer, truth = "trajnetplusplustools", data / "lcas" / "lcas.ndjson"
    yield Case(
        "Prepare TrajNet++ scenes",
        "validation",
        "host",
        lambda: len(jaxeval.prepare("trajnetpp", truth)),
        {peer: lambda: len(list(Reader(truth).scenes()))},
    )
    hotel = jaxeval.prepare("trajnetpp", data / "trajnetpp" / "biwi_hotel.ndjson")
    submission = data / "trajnetpp" / "hotel_cv.ndjson"
    yield Case(
        "Read a TrajNet++ submission",
        "validation",
        "host",
        lambda: len(np.unique(read_predictions(submission, hotel).recording)),
        {peer: lambda: len(list(Reader(submission, scene_type="paths").scenes()))},
    )


def window_by_window(files: list[Path], *, fit_curves: bool) -> tuple[int, int]:
    """The scene and agent counts of `loaded_scenes`."""
    scenes = loaded_scenes(files, fit_curves=fit_curves)
    return len(scenes), len(np.concatenate([scene[0] for scene in scenes]))


def loaded_scenes(
    files: list[Path], *, fit_curves: bool, steps: int = 20, ahead: int = 12
) -> list[list[np.ndarray]]:
    """Each scene's paths, moves and bends by a re-implementation of Social-GAN's loader, not by its code.

    Like it, this selects each agent's rows anew in every window, rounds them, takes displacements and,
    with `fit_curves`, fits parabolas to tell straight futures from curved ones.
    """
    scenes = []
    for path in files:
        table = np.array([[float(word) for word in line.split()] for line in path.read_text().splitlines()])
        frames = np.unique(table[:, 0]).tolist()
        by_frame = [table[table[:, 0] == frame] for frame in frames]
        for start in range(len(frames) - steps + 1):
            window, agents = np.concatenate(by_frame[start : start + steps]), []
            for agent in np.unique(window[:, 1]):
                rows = np.around(window[window[:, 1] == agent], 4)
                if frames.index(rows[-1, 0]) - frames.index(rows[0, 0]) + 1 != steps:
                    continue
                path_xy, moves = rows[:, 2:].T, np.zeros((2, steps))
                moves[:, 1:] = path_xy[:, 1:] - path_xy[:, :-1]
                bend = 0.0
                if fit_curves:
                    times = np.linspace(0, ahead - 1, ahead)
                    bend = sum(np.polyfit(times, axis[-ahead:], 2, full=True)[1] for axis in path_xy)
                agents.append((path_xy, moves, bend))
            if len(agents) > 1:
                scenes.append([np.array(column) for column in zip(*agents, strict=True)])
    return scenes


def _json_loop(path: Path) -> np.ndarray:
    with path.open() as file:
        found = [item["track"] for item in map(json.loads, file) if "track" in item]
    return np.array([[track[key] for key in "fpxy"] for track in found])[:, 2:]


def tracks_file(folder: Path, rows: int) -> Path:
    """A tracker's output with text ids and map-sized coordinates."""
    return _written(folder / f"tracks_{rows}.csv", rows, is_even=True)


def log_file(folder: Path, rows: int) -> Path:
    """The same at about 10 Hz, where each row has its own time and no grid fits."""
    return _written(folder / f"log_{rows}.csv", rows, is_even=False)


def _written(path: Path, rows: int, *, is_even: bool) -> Path:
    if not path.exists():
        random = np.random.default_rng(0)
        with replacing(path) as temporary, temporary.open("w") as file:
            file.write("frame,id,x,y\n" if is_even else "time,id,x,y\n")
            for start in range(0, rows, 100_000):
                frame, lane = np.divmod(np.arange(start, min(start + 100_000, rows)), _AGENTS_AT_ONCE)
                turn, age = np.divmod(frame + 4 * lane, _TRACK_FRAMES)
                noise = random.normal(0, 0.05, (2, len(age)))
                x, y = 500_000 + 0.5 * age + noise[0], 4_000_000 + lane + noise[1]
                clock = frame if is_even else ((frame + random.uniform(0, 0.9, len(age))) / 10).round(4)
                columns = (clock, turn * _AGENTS_AT_ONCE + lane, x, y)
                file.writelines(
                    map("{},p{},{:.3f},{:.3f}\n".format, *(column.tolist() for column in columns))
                )
    return path
