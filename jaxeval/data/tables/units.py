"""The units that a table's header may state."""

import math
import re
import unicodedata

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "in": 0.0254, "yd": 0.9144}
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0}
RADIANS = {"rad": 1.0, "deg": math.pi / 180}
LENGTH_FIELDS = ("x", "y", "scale_x", "scale_y", "length", "width")
_SPELLINGS = {
    "m": "meter meters metre metres",
    "cm": "centimeter centimeters centimetre centimetres",
    "mm": "millimeter millimeters millimetre millimetres",
    "km": "kilometer kilometers kilometre kilometres",
    "ft": "foot feet",
    "in": "inch inches",
    "yd": "yard yards",
    "px": "pix pixel pixels",
    "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds",
    "us": "\u03bcs usec micros microsecond microseconds",
    "ns": "nsec nanos nanosecond nanoseconds",
    "min": "minute minutes",
    "rad": "radian radians",
    "deg": "degree degrees",
}
_UNIT_OF = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}
_UNITS_OF_FIELD = {
    **dict.fromkeys(LENGTH_FIELDS, (*METRES, "px", "deg")),
    "time": tuple(SECONDS),
    "heading": tuple(RADIANS),
}


def spellings(field: str) -> dict[str, str]:
    """Each word for a unit that the field may have, with the unit's symbol."""
    return {word: unit for word, unit in _UNIT_OF.items() if unit in _UNITS_OF_FIELD.get(field, ())}


def words_of(name: str) -> list[str]:
    """The lower-case words of a name such as "X (mm)", "x_mm" or "posXMm"."""
    name = unicodedata.normalize("NFKC", name).replace("\u00b0", " deg")
    return re.findall(r"[^\W_]+", re.sub(r"(?<=\w)(?=[A-Z][a-z])", " ", name).casefold())
