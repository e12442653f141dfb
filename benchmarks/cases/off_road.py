"""Off-road flags beside shapely, on the real Argoverse 2 maps and futures, repeated to a validation set."""

import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jaxeval
from benchmarks.harness import Case, Settings

_SCENES = {"small": 32, "validation": 24_988}
_MODES, _EDGE_SLOTS = 6, 512


def cases(settings: Settings) -> Iterator[Case]:
    if settings.data is not None and importlib.util.find_spec("shapely"):
        for size in settings.sizes:
            if size in _SCENES:
                yield _beside_shapely(size, settings.data / "av2" / "val")


def _real_scenes(folder: Path) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Each scenario's true focal future `[T, 2]` and its drivable rings, relative to its origin."""
    for batch in jaxeval.prepare("av2", folder).batches(1):
        (path,) = (folder / batch.recording[0]).glob("log_map_archive_*.json")
        areas = json.loads(path.read_text())["drivable_areas"].values()
        rings = [np.array([(p["x"], p["y"]) for p in area["area_boundary"]]) for area in areas]
        yield batch.target[batch.scored][0], [(ring - batch.origin[0]).astype(np.float32) for ring in rings]


def _beside_shapely(size: str, folder: Path) -> Case:
    import shapely

    futures, rings = zip(*_real_scenes(folder), strict=True)
    source = np.arange(_SCENES[size]) % len(rings)
    edges = np.zeros((len(rings), _EDGE_SLOTS, 2, 2), np.float32)
    edge_valid = np.zeros(edges.shape[:2], bool)
    for scene, own in enumerate(map(jaxeval.ring_edges, rings)):
        edges[scene, : len(own)], edge_valid[scene, : len(own)] = own, True
    # Modes fan out from the truth, to about 5 m at the end.
    drift = np.random.default_rng(0).normal(0, 4, (len(source), _MODES, 1, 2))
    pred = np.stack(futures)[source, None] + drift * np.linspace(0, 1, len(futures[0]))[:, None]
    pred = pred.astype(np.float32)
    x, y = (np.ascontiguousarray(pred[..., axis], np.float64) for axis in range(2))
    rings = tuple([ring.astype(np.float64) for ring in own] for own in rings)

    def by_shapely() -> float:
        off = np.empty(pred.shape[:2], bool)
        for scene, own in enumerate(source):
            on_road = np.zeros(x.shape[1:], bool)
            for ring in rings[own]:
                on_road |= shapely.intersects_xy(shapely.polygons(ring), x[scene], y[scene])
            off[scene] = ~on_road.all(axis=-1)
        return float(off.mean())

    arrays = jax.device_put((pred[:, None], jaxeval.Drivable(edges[source], edge_valid[source])))
    rate = jax.jit(lambda pred, drivable: jaxeval.off_road(pred, drivable).mean())
    return Case(
        f"Off-road rate, {len(source):,} AV2 scenes, K=6 T=60",
        size,
        "jit",
        lambda: rate(*arrays),
        {"shapely": by_shapely},
        targets={"shapely": 2} if size == "validation" else {},
    )
