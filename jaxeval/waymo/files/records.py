"""TFRecord framing: a length and a payload, each followed by its checksum."""

import struct
from collections.abc import Iterator
from pathlib import Path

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


def read_records(path: StrPath) -> Iterator[bytes]:
    """Yields each payload of an uncompressed TFRecord file, after checking both checksums."""
    with Path(path).open("rb") as file:
        number = offset = 0
        while header := file.read(_HEADER.size):
            where = f"{path}: record {number} (at byte {offset})"
            if len(header) < _HEADER.size:
                raise DamagedRecord(f"{where} is cut off within its header")
            length_bytes, crc = _HEADER.unpack(header)
            if masked_crc(length_bytes) != crc:
                hint = "" if number else "; is this an uncompressed TFRecord file?"
                raise DamagedRecord(f"{where} has a bad CRC on its length{hint}")
            length = int.from_bytes(length_bytes, "little")
            if length > MAX_RECORD_BYTES:
                raise DamagedRecord(
                    f"{where} claims a length of {length:,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
                )
            payload, footer = file.read(length), file.read(_FOOTER.size)
            if len(footer) < _FOOTER.size:
                found = len(payload) + len(footer)
                raise DamagedRecord(
                    f"{where} is cut off after {found:,} of {length + _FOOTER.size:,} bytes",
                )
            if (masked_crc(payload),) != _FOOTER.unpack(footer):
                raise DamagedRecord(f"{where} has a bad CRC on its content")
            yield payload
            number += 1
            offset += _HEADER.size + length + _FOOTER.size
