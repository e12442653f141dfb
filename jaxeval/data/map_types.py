"""One set of codes for the maps of all data sets: Waymo's."""

import enum

POLYLINE_POINTS = 20


class MapType(enum.IntEnum):
    """The values of `Map.type`. They are Waymo's, and bus lanes take the code that Waymo leaves free."""

    LANE_UNKNOWN = 0  # padding holds 0 too
    LANE_FREEWAY = 1
    LANE_STREET = 2
    LANE_BIKE = 3
    LANE_BUS = 4
    LINE_UNKNOWN = 5
    LINE_BROKEN_WHITE = 6
    LINE_SOLID_WHITE = 7
    LINE_SOLID_DOUBLE_WHITE = 8
    LINE_BROKEN_YELLOW = 9
    LINE_BROKEN_DOUBLE_YELLOW = 10
    LINE_SOLID_YELLOW = 11
    LINE_SOLID_DOUBLE_YELLOW = 12
    LINE_PASSING_DOUBLE_YELLOW = 13
    EDGE_UNKNOWN = 14
    EDGE_BOUNDARY = 15
    EDGE_MEDIAN = 16
    STOP_SIGN = 17
    CROSSWALK = 18
    SPEED_BUMP = 19
    DRIVEWAY = 20


class SignalState(enum.IntEnum):
    """The values of `Map.signal_state`."""

    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8
