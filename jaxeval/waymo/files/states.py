"""Decodes a scenario's serialized ObjectStates together, with no Python step for each state.

A writer lays out all its states in a few ways, such as one for valid states and one for invalid
ones. States that share a layout are the rows of a fixed-width table, which NumPy reads by column.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxeval.waymo.files.messages import SCHEMA, parse

# The official op's seven columns, then the flag.
COLUMNS = ("center_x", "center_y", "length", "width", "heading", "velocity_x", "velocity_y")
_FIELDS = (*COLUMNS, "valid")

# Each layout costs a pass over the states that remain; protobuf reads any beyond these.
_MAX_LAYOUTS = 24
_WIRE: dict[str, tuple[int, np.dtype]] = {
    "double": (1, np.dtype("<f8")),
    "float": (5, np.dtype("<f4")),
    "bool": (0, np.dtype("u1")),
}
_FIELD_OF_KEY = {
    number << 3 | _WIRE[kind][0]: (name, _WIRE[kind][1])
    for name, (number, kind) in SCHEMA["ObjectState"].items()
}


def decode_states(states: list[bytes], where: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns `COLUMNS` as float64 [n, 7] and the validity [n]. An absent field is 0."""
    lengths = np.fromiter(map(len, states), np.intp, len(states))
    starts = lengths.cumsum() - lengths
    data = np.frombuffer(b"".join(states), np.uint8)
    columns = np.zeros((len(_FIELDS), len(states)))
    pending = np.flatnonzero(lengths)
    for _ in range(_MAX_LAYOUTS):
        if not len(pending) or (layout := _layout(states[pending[0]])) is None:
            break
        first = states[pending[0]]
        rows = pending[lengths[pending] == len(first)]
        table = sliding_window_view(data, len(first))[starts[rows]]
        alike = np.ones(len(rows), bool)
        for _name, dtype, offset in layout:
            alike &= table[:, offset - 1] == first[offset - 1]
            if dtype.kind == "u":
                alike &= table[:, offset] < 0x80
        if not alike.all():
            rows, table = rows[alike], table[alike]
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            for name, dtype, offset in layout:
                if name in _FIELDS:
                    values = table[:, offset : offset + dtype.itemsize].view(dtype)[:, 0]
                    columns[_FIELDS.index(name)][rows] = values
        lengths[rows] = 0
        pending = np.flatnonzero(lengths)
    for row in pending:
        state = parse("ObjectState", states[row], f"{where}: a state")
        columns[:, row] = [getattr(state, name) for name in _FIELDS]
    return columns[:-1].T, columns[-1] != 0


def _layout(state: bytes) -> list[tuple[str, np.dtype, int]] | None:
    """Each field's name, type and offset, or None unless all are known and of fixed width."""
    fields: list[tuple[str, np.dtype, int]] = []
    offset = 0
    while offset < len(state):
        if state[offset] not in _FIELD_OF_KEY or len(fields) == len(_FIELD_OF_KEY):
            return None
        name, dtype = _FIELD_OF_KEY[state[offset]]
        fields.append((name, dtype, offset + 1))
        offset += 1 + dtype.itemsize
        if offset > len(state) or (dtype.kind == "u" and state[offset - 1] >= 0x80):
            return None
    return fields
