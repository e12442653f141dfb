"""What a prepared folder holds: its description, and each array's axis, type and place."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from jaxeval.data.scenes import Info
from jaxeval.data.store.arrays import DamagedFileError
from jaxeval.files import MANIFEST, PREPARED
from jaxeval.limits import MAX_AGENTS

FORMAT_VERSION = 2
# An array has a row for each scene or each agent, or is shared by all scenes. A map names its own axes.
SCENE, AGENT, SHARED = "scene", "agent", "shared"
# The prefixes of the arrays that a reader names, and of those that count a scene's rows on an axis.
GROUP, EXTRA, MAP, COUNT = "group.", "extra.", "map.", "count."
_WIDTHS = np.array([2, 8, 32, 64, 128, 256, 512, 1024, 2048, MAX_AGENTS])


def bucket_width(agent_count: ArrayLike) -> np.ndarray:
    """The smallest of the few padded agent counts that holds this many agents."""
    return _WIDTHS[np.searchsorted(_WIDTHS, agent_count)]


def bucket_folder(width: int) -> str:
    return f"agents_{width}"


@dataclasses.dataclass(frozen=True)
class Declared:
    """One array.

    Attributes:
        axis: What its rows are.
        dtype: NumPy's code for its type.
        row_shape: The shape of one row.
        visible: Whether a predictor may see it.
        is_text: It holds numbers that stand for texts in a shared table.
    """

    axis: str
    dtype: str
    row_shape: tuple[int, ...]
    visible: bool
    is_text: bool


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of manifest.json.

    Attributes:
        info: What the data is.
        digests: "scored" for the scored tracks, "inputs" for all tracks with all that is recorded of them,
            and "maps" if there are any.
        arrays: By name.
        files: The number of rows in each file, by its path in the folder.
    """

    info: Info
    digests: Mapping[str, str]
    arrays: Mapping[str, Declared]
    files: Mapping[str, int]

    def salt(self, file: str) -> str:
        """Ties a file's checksums to its name and to this data."""
        return " ".join([file, *self.digests.values()])

    def write(self, folder: Path) -> None:
        fields = {"format": PREPARED, "format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        text = json.dumps(fields | {"checksum": _checksum(fields)}, indent=1)
        (folder / MANIFEST).write_text(text, encoding="utf-8")

    @classmethod
    def parse(cls, fields: dict[str, Any], folder: Path) -> "Manifest":
        """From what `read_fields` gave for the current format."""
        for name in (*(field.name for field in dataclasses.fields(cls)), "checksum"):
            if name not in fields:
                raise DamagedFileError(folder / MANIFEST, f"the key {name!r} is missing")
        if (
            _checksum({key: value for key, value in fields.items() if key != "checksum"})
            != fields["checksum"]
        ):
            raise DamagedFileError(folder / MANIFEST, "its checksum fails: a key or a value was changed")
        arrays = {
            name: Declared(**array | {"row_shape": tuple(array["row_shape"])})
            for name, array in fields["arrays"].items()
        }
        return cls(Info.from_json(fields["info"]), fields["digests"], arrays, fields["files"])


def read_fields(folder: Path) -> dict[str, Any] | None:
    """The folder's manifest as JSON values, in any format version. None if it is not prepared data."""
    try:
        content = (folder / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    try:
        fields = json.loads(content)
    except ValueError:
        fields = None
    if isinstance(fields, dict) and fields.get("format") == PREPARED:
        return fields
    if any(folder.glob("agents_*/target.npy")):
        raise DamagedFileError(folder / MANIFEST, f"it is not JSON with the format {PREPARED!r}")
    return None


def _checksum(fields: Mapping[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(fields).encode())
