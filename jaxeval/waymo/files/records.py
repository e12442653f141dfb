"""TFRecord framing: a length and a payload, each followed by its checksum."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxeval.errors import InputError, require
from jaxeval.files import StrPath

require("google_crc32c", extra="waymo")
import google_crc32c  # noqa: E402

# A real scenario takes about 1 MiB, and a few with lidar and camera tokens.
MAX_RECORD_BYTES = 64 << 20

_HEADER = struct.Struct("<8sI")
_FOOTER = struct.Struct("<I")


def masked_crc(data: bytes) -> int:
    """CRC-32C, rotated and offset as TFRecord files store it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    """One record, ready to be appended to a file."""
    length = len(payload).to_bytes(8, "little")
    return _HEADER.pack(length, masked_crc(length)) + payload + _FOOTER.pack(masked_crc(payload))


class DamagedRecord(InputError):
    """A record that is cut off or fails a check."""


class Place(NamedTuple):
    """Where a record starts."""

    file: Path
    number: int = 0
    offset: int = 0
    previous_offset: int = 0

    def __str__(self) -> str:
        return f"{self.file}: record {self.number} (at byte {self.offset})"

    @property
    def previous(self) -> "Place":
        return Place(self.file, self.number - 1, self.previous_offset)


def record_places(path: StrPath) -> Iterator[Place]:
    """Each record's place, from the headers alone. It stops at damage, which `read_record` reports."""
    place = Place(Path(path))
    with place.file.open("rb", buffering=0) as file:
        while header := file.read(_HEADER.size):
            yield place
            try:
                end = file.seek(_length(header, place) + _FOOTER.size, os.SEEK_CUR)
            except DamagedRecord:
                return
            place = Place(place.file, place.number + 1, end, place.offset)


def read_record(place: Place) -> bytes:
    """The payload, after checking both checksums."""
    with place.file.open("rb") as file:
        file.seek(place.offset)
        length = _length(file.read(_HEADER.size), place)
        payload, footer = file.read(length), file.read(_FOOTER.size)
    if len(footer) < _FOOTER.size:
        found = len(payload) + len(footer)
        raise DamagedRecord(f"{place} is cut off after {found:,} of {length + _FOOTER.size:,} bytes")
    if (masked_crc(payload),) != _FOOTER.unpack(footer):
        raise DamagedRecord(f"{place} has a bad CRC on its content")
    return payload


def read_records(path: StrPath) -> Iterator[bytes]:
    """Each payload of an uncompressed TFRecord file."""
    return map(read_record, record_places(path))


def _length(header: bytes, place: Place) -> int:
    if len(header) < _HEADER.size:
        raise DamagedRecord(f"{place} is cut off within its header")
    length_bytes, crc = _HEADER.unpack(header)
    if masked_crc(length_bytes) != crc:
        hint = "" if place.number else "; is this an uncompressed TFRecord file?"
        raise DamagedRecord(f"{place} has a bad CRC on its length{hint}")
    if (length := int.from_bytes(length_bytes, "little")) > MAX_RECORD_BYTES:
        raise DamagedRecord(
            f"{place} claims a length of {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
        )
    return length
