"""Older formats of prepared data, each read as a source from which the current format is written."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxeval.data.agent_types import AgentType, types_of_labels
from jaxeval.data.scenes import Info, Role, Scenes, Source
from jaxeval.data.store.arrays import DamagedFileError
from jaxeval.data.store.digests import Digests
from jaxeval.data.store.manifest import FORMAT_VERSION, read_fields
from jaxeval.data.windows import RULES
from jaxeval.errors import InputError
from jaxeval.files import MANIFEST

Fields = Mapping[str, Any]  # a manifest's JSON values


class OlderFormat(NamedTuple):
    """How to read a folder of one format, and which files belong to it."""

    read: Callable[[Path, Fields], Source]
    files: Callable[[Fields], list[str]]


def _files_1(fields: Fields) -> list[str]:
    return [f"agents_{width}/{name}.npy" for width in fields["buckets"] for name in fields["arrays"]]


_PER_SCENE_1 = ("index", "recording", "frame", "row", "origin")
_PEDESTRIANS_1 = ("simulated", "eth_ucy", "pedestrians", "eth_original", "ucy_original", "lcas", "trajnetpp")
_CHUNK_POINTS = 2**20


def _read_1(folder: Path, fields: Fields) -> Source:
    """Format 1 held each array padded, as `[scenes, width, ...]`, in a folder for each width."""
    with _naming(folder / MANIFEST):
        info, stored_hash, names = Info.from_json(fields["info"]), fields["hash"], list(fields["arrays"])
        sizes = {int(width): int(bucket["scenes"]) for width, bucket in fields["buckets"].items()}
        has_context = fields["agents"]["context"] > fields["agents"]["secondary"] or info.dataset != "av2"

    def read(width: int, name: str, rows: slice) -> np.ndarray:
        with _naming(path := folder / f"agents_{width}" / f"{name}.npy"):
            array = np.lib.format.open_memmap(path, mode="r")
            if len(array) != sizes[width]:
                raise ValueError(f"it has {len(array)} scenes, not {sizes[width]}")
            return np.array(array[rows])

    def chunks() -> Iterator[Scenes]:
        indices, digests = {width: read(width, "index", np.s_[:]) for width in sizes}, Digests({})
        step = max(_CHUNK_POINTS // (max(sizes) * (info.obs_len + info.pred_len)), 1)
        for start in range(0, sum(sizes.values()), step):
            runs = {w: slice(*np.searchsorted(index, [start, start + step])) for w, index in indices.items()}
            scenes = _scenes_1(
                [{name: read(w, name, rows) for name in names} for w, rows in runs.items()], info
            )
            digests.update(scenes)
            yield scenes.with_agents(scenes.role == Role.SCORED) if info.windows == "social_gan" else scenes
        if digests.finish()["scored"] != stored_hash:
            cause = (
                "a position, target, valid, target_valid, role or origin.npy no longer has the stored hash"
            )
            raise DamagedFileError(folder, cause)

    return Source(dataclasses.replace(info, has_context=has_context), chunks(), sum(sizes.values()))


def _scenes_1(buckets: list[dict[str, np.ndarray]], info: Info) -> Scenes:
    """Each bucket's padded arrays as one chunk, in the order in which the scenes were read."""
    scenes = {name: np.concatenate([bucket.pop(name) for bucket in buckets]) for name in _PER_SCENE_1}
    filled = [bucket["role"] > Role.PADDING for bucket in buckets]
    counts, index = np.concatenate([mask.sum(axis=1) for mask in filled]), scenes.pop("index")
    order, agent_order = np.argsort(index), np.argsort(np.repeat(index, counts), kind="stable")
    agents = {
        name: np.concatenate([bucket[name][mask] for bucket, mask in zip(buckets, filled, strict=True)])[
            agent_order
        ]
        for name in buckets[0]
    }

    def whole_track(past: str, future: str) -> np.ndarray | None:
        observed = agents.pop(past)
        return np.concatenate([observed, agents.pop(future)], axis=1) if future in agents else None

    role = agents.pop("role")
    agent_type = np.full(len(role), AgentType.PEDESTRIAN if info.dataset in _PEDESTRIANS_1 else 0)
    for name in info.slices.keys() & {"type", "agent_type"}:
        agent_type = types_of_labels(info.slices[name], agents[name])
    asked = role if info.dataset in ("av2", "nuscenes", "trajnetpp", "waymo") else None
    if asked is None and info.windows in RULES:
        asked = np.where(RULES[info.windows].has_history(agents["valid"]), Role.SCORED, Role.CONTEXT)
    return Scenes(
        recording=scenes["recording"][order],
        frame=scenes["frame"][order],
        row=scenes["row"][order],
        origin=scenes["origin"][order],
        agent_count=counts[order],
        agent_id=agents.pop("agent_id"),
        role=role,
        position=whole_track("position", "target"),  # type: ignore[arg-type]
        valid=whole_track("valid", "target_valid"),  # type: ignore[arg-type]
        velocity=agents.pop("velocity"),
        heading=whole_track("heading", "target_heading"),
        extras=agents,
        agent_type=agent_type,
        size=np.maximum(agents["current_state"][:, 2:4], 0) if "current_state" in agents else None,
        asked=asked,
    )


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise DamagedFileError(path, f"the key {error} is missing") from error
    except (AttributeError, TypeError, ValueError, OSError, EOFError) as error:
        raise DamagedFileError(path, error) from error


OLDER_FORMATS = {1: OlderFormat(_read_1, _files_1)}


def known_fields(folder: Path) -> dict[str, Any]:
    """The manifest of prepared data in any format that this version reads."""
    fields = read_fields(folder)
    if fields is None:
        raise InputError(f"{folder} is not prepared data: it has no {MANIFEST} that jaxeval wrote")
    if (version := fields.get("format_version")) not in (FORMAT_VERSION, *OLDER_FORMATS):
        remedy = "upgrade jaxeval" if isinstance(version, int) else "prepare the data again"
        raise InputError(
            f"{folder / MANIFEST} has format_version {version}, and this jaxeval reads 1 to "
            f"{FORMAT_VERSION}: {remedy}"
        )
    return fields


def older_source(folder: Path) -> Source | None:
    """The scenes of prepared data in an older format, or None if it is in the current one."""
    fields = known_fields(folder)
    older = OLDER_FORMATS.get(fields["format_version"])
    return None if older is None else older.read(folder, fields)
