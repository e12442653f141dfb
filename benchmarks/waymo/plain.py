"""The usual way to read Scenario records: protobuf, and a Python loop over the states."""

from pathlib import Path

import numpy as np

from benchmarks.waymo.synthetic import PLAIN_MESSAGES
from jaxeval.waymo.files.records import read_records


def read_plainly(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each record's states [A, T, 7] and validity [A, T]. Like our reader, it skips the map."""
    scenarios = []
    for payload in read_records(path):
        tracks = PLAIN_MESSAGES["Scenario"].FromString(payload).tracks
        rows = [
            (s.center_x, s.center_y, s.length, s.width, s.heading, s.velocity_x, s.velocity_y, s.valid)
            for track in tracks
            for s in track.states
        ]
        table = np.array(rows).reshape(len(tracks), -1, 8)
        scenarios.append((table[..., :7], table[..., 7] > 0))
    return scenarios
