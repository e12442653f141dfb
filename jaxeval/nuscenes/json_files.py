"""Reads nuScenes' JSON files, plain or zipped as they are uploaded."""

import contextlib
import json
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.errors import InputError
from jaxeval.limits import check_limit

MAX_BYTES = 2**30  # 25 modes for the whole training split take about 0.4 GB


def load_json(path: Path) -> object:
    def checked_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(fields := dict(pairs)) < len(pairs):
            key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
            raise ValueError(f"{key[:80]!r} occurs more than once")
        if isinstance(fields.get("prediction"), list):
            # Convert now, or a million small lists would pile up for the garbage collector to search.
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # `as_array` names the entry
                fields["prediction"] = np.array(fields["prediction"], np.float64)
        return fields

    if not path.is_file():
        raise InputError(f"there is no file {path}")
    check_limit(path.stat().st_size, MAX_BYTES, f"bytes in {path}")
    content = _unzipped(path) if zipfile.is_zipfile(path) else path.read_bytes()
    try:
        return json.loads(content, object_pairs_hook=checked_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as JSON: {error}") from None


def _unzipped(path: Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            # Archives made on macOS carry hidden files beside the real ones.
            members = [
                member
                for member in archive.infolist()
                if (name := PurePosixPath(member.filename)).suffix.lower() == ".json" and name.name[0] != "."
            ]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} .json files: zip exactly one")
            check_limit(members[0].file_size, MAX_BYTES, f"bytes in {path}, unpacked")
            with archive.open(members[0]) as file:
                return file.read(members[0].file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole, undamaged zip file: {error}") from None


def as_array(values: ArrayLike, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} is not an array of numbers with shape {shape}") from None
    if array.shape != shape:
        raise InputError(f"{what} has shape {array.shape}, expected {shape}")
    return array
