"""Generates Argoverse 2 maps of the real files' sizes and schema."""

import json
import os
from pathlib import Path

import numpy as np

_TEMPLATES = 32


def map_archive(random: np.random.Generator, centre: np.ndarray, lanes: int | None = None) -> dict[str, dict]:
    """20 to 100 curved lanes with 2 to 8 points a side, 5 crossings and 3 clockwise areas of 100 vertices."""

    def points(plane: np.ndarray) -> list[dict[str, float]]:
        xyz = np.stack(
            [plane.real + centre[0], plane.imag + centre[1], random.normal(20, 0.1, len(plane))], 1
        )
        return [dict(zip("xyz", point, strict=True)) for point in xyz.round(2).tolist()]

    def somewhere() -> complex:
        return complex(*random.uniform(-100, 100, 2))

    archive: dict[str, dict] = {"drivable_areas": {}, "lane_segments": {}, "pedestrian_crossings": {}}
    for number in range(lanes or int(random.integers(20, 101))):
        pivot, radius, start = somewhere(), random.uniform(15, 60), random.uniform(0, 7)
        left, right = random.integers(2, 9, 2).tolist()
        sides = {
            "left_lane_boundary": (-1.7, left),
            "centerline": (0, 13),
            "right_lane_boundary": (1.7, right),
        }
        archive["lane_segments"][str(1000 + number)] = {
            "id": 1000 + number,
            "is_intersection": bool(random.random() < 0.3),
            "lane_type": str(random.choice(["VEHICLE", "VEHICLE", "BIKE", "BUS"])),
            **{f"{side}_lane_mark_type": "NONE" for side in ("left", "right")},
            **{f"{side}_neighbor_id": None for side in ("left", "right")},
            "predecessors": [999 + number],
            "successors": [1001 + number],
            **{
                name: points(pivot + (radius + shift) * np.exp(1j * np.linspace(start, start + 0.7, count)))
                for name, (shift, count) in sides.items()
            },
        }
    for number in range(5):
        edge = somewhere() + np.array([0, 12])
        crossing = {"id": number, "edge1": points(edge), "edge2": points(edge + 3j)}
        archive["pedestrian_crossings"][str(number)] = crossing
    for number in range(3):
        ring = 70 * (number - 1) + random.uniform(25, 34, 100) * np.exp(-2j * np.pi * np.arange(100) / 100)
        archive["drivable_areas"][str(number)] = {"id": number, "area_boundary": points(ring)}
    return archive


def map_path(scenario_folder: Path) -> Path:
    return scenario_folder / f"log_map_archive_{scenario_folder.name}.json"


def add_maps(split: Path) -> None:
    """Gives each scenario that lacks one a map. They are links to a few files, which saves the disk."""
    random, folders = np.random.default_rng(0), sorted(split.iterdir())
    for number, folder in enumerate(folders):
        if map_path(folder).exists():
            continue
        if number < _TEMPLATES:
            map_path(folder).write_text(json.dumps(map_archive(random, random.uniform(-7000, 7000, 2))))
        else:
            os.link(map_path(folders[number % _TEMPLATES]), map_path(folder))
