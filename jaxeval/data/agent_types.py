"""One set of agent types for all data sets."""

import enum
from collections.abc import Sequence

import numpy as np


class AgentType(enum.IntEnum):
    """The values of `Observed.agent_type`. The first five have Waymo's codes.

    `UNKNOWN` means that the data does not say, or that the slot is padding. `OTHER` is any other label, such
    as a cone or a parked bicycle.
    """

    UNKNOWN = 0
    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4
    MOTORCYCLIST = 5
    BUS = 6


_LABELS = {
    AgentType.UNKNOWN: "unknown",
    AgentType.VEHICLE: "vehicle car truck van trailer cart truck_bus",
    AgentType.PEDESTRIAN: "pedestrian person ped human walker pedestrian/bicycle",
    AgentType.CYCLIST: "cyclist bicycle bicyclist bike biker",
    AgentType.MOTORCYCLIST: "motorcyclist motorcycle motorbike",
    AgentType.BUS: "bus",
}
_TYPE_OF_LABEL = {label: kind for kind, labels in _LABELS.items() for label in labels.split()}


def types_of_labels(labels: Sequence[str], codes: np.ndarray) -> np.ndarray:
    """The `AgentType` of each index into a data set's own labels, as int8. An index of -1 is unknown.

    >>> types_of_labels(["Car", "cone"], np.array([0, 1, -1])).tolist()
    [1, 4, 0]
    """
    types = [_TYPE_OF_LABEL.get(label.lower(), AgentType.OTHER) for label in labels]
    return np.array([*types, AgentType.UNKNOWN], np.int8)[codes]
