"""Reads the fields that forecasting needs from nuScenes' tables, for the scenes of one split."""

import collections
import dataclasses
import mmap
from array import array
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from jaxeval.data.scenarios import LARGEST_VALUE
from jaxeval.errors import InputError
from jaxeval.limits import MAX_ID_CHARACTERS, check_limit

MAX_TABLE_BYTES = 2**33  # the largest that is read has 0.7 GB
EGO = "ego"  # stands for an instance's token and for its category

_T = TypeVar("_T")
_K = TypeVar("_K")
_Token = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)]
_Number = Annotated[float, msgspec.Meta(gt=-LARGEST_VALUE, lt=LARGEST_VALUE)]
_Microseconds = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Record(msgspec.Struct, gc=False):
    token: _Token


class _Log(_Record):
    location: str


class _Scene(_Record):
    name: str
    log_token: str


class _Sample(_Record):
    timestamp: _Microseconds
    scene_token: str


class _Category(_Record):
    name: str


class _Instance(_Record):
    category_token: str


class _Pose(msgspec.Struct, gc=False):
    translation: tuple[_Number, _Number, _Number]
    rotation: tuple[_Number, _Number, _Number, _Number]


class _EgoPose(_Pose):
    timestamp: int


class _Annotation(_Pose):
    sample_token: str
    instance_token: str
    size: tuple[_Number, _Number, _Number]


_R = TypeVar("_R", bound=_Record)


@dataclasses.dataclass(frozen=True)
class Drive:
    """What nuScenes calls a scene: about 20 s, as F samples in order of time with B boxes of I instances.

    Attributes:
        name: Such as "scene-0103".
        location: The district, which names its map.
        sample_token: `[F]`.
        timestamp: `[F]` in microseconds.
        instance_token: `[I]` in order.
        category: `[I]` such as "vehicle.bus.rigid".
        sample: `[B]` index into the samples.
        instance: `[B]` index into the instances.
        position: `[B, 2]`.
        heading: `[B]`.
        size: `[B, 2]` the length and the width.
    """

    name: str
    location: str
    sample_token: np.ndarray
    timestamp: np.ndarray
    instance_token: np.ndarray
    category: np.ndarray
    sample: np.ndarray
    instance: np.ndarray
    position: np.ndarray
    heading: np.ndarray
    size: np.ndarray


class _Boxes:
    """One drive's boxes as they are read, in compact arrays."""

    def __init__(self) -> None:
        self.instances: dict[str, int] = {}
        self.values = array("d")

    def add(self, sample: int, instance: str, pose: _Pose, size: tuple[float, float, float]) -> None:
        number = self.instances.setdefault(instance, len(self.instances))
        self.values.extend((sample, number, *pose.translation, *pose.rotation, *size))

    def drive(self, name: str, location: str, samples: Sequence[_Sample], categories: Sequence[str]) -> Drive:
        sample, instance, x, y, _, qw, qx, qy, qz, width, length, _ = np.array(self.values).reshape(-1, 12).T
        heading = np.arctan2(2 * (qx * qy + qw * qz), qw**2 + qx**2 - qy**2 - qz**2)  # of the turned x axis
        tokens = np.array(list(self.instances), str)
        order = np.argsort(tokens)
        return Drive(
            name=name,
            location=location,
            sample_token=np.array([record.token for record in samples], str),
            timestamp=np.array([record.timestamp for record in samples], np.int64),
            instance_token=tokens[order],
            category=np.array(categories, str)[order],
            sample=sample.astype(np.intp),
            instance=np.argsort(order)[instance.astype(np.intp)],
            position=np.stack([x, y], axis=-1),
            heading=heading,
            size=np.stack([length, width], axis=-1),
        )


def read_drives(folder: Path, names: Sequence[str]) -> Iterator[Drive]:
    """The scenes of these names, in this order. Each large table is passed over once."""
    scene_of_name = {scene.name: scene for scene in _by_token(folder, "scene", _Scene).values()}
    if missing := [name for name in names if name not in scene_of_name]:
        raise InputError(
            f"{folder} lacks {len(missing)} of the split's {len(names)} scenes, such as {missing[0]}: "
            "train, train_val and val need v1.0-trainval, and v1.0-mini holds mini_train and mini_val"
        )
    scenes = [scene_of_name[name] for name in names]
    logs, instances = _by_token(folder, "log", _Log), _by_token(folder, "instance", _Instance)
    categories = _by_token(folder, "category", _Category)
    samples_of: dict[str, list[_Sample]] = collections.defaultdict(list)
    for sample in sorted(_by_token(folder, "sample", _Sample).values(), key=lambda sample: sample.timestamp):
        samples_of[sample.scene_token].append(sample)
    boxes_of = _read_boxes(folder, {scene.token: samples_of[scene.token] for scene in scenes})

    def find(records: Mapping[str, _R], token: str, table: str) -> _R:
        if token not in records:
            raise InputError(
                f"{folder / table}.json lacks the {table} {token[:80]}: download the tables again"
            )
        return records[token]

    def category_of(instance: str) -> str:
        if instance == EGO:
            return EGO
        return find(categories, find(instances, instance, "instance").category_token, "category").name

    for scene in scenes:
        boxes, location = boxes_of.pop(scene.token), find(logs, scene.log_token, "log").location
        labels = [category_of(instance) for instance in boxes.instances]
        yield boxes.drive(scene.name, location, samples_of[scene.token], labels)


def read_locations(folder: Path, names: Container[str]) -> list[str]:
    """The districts of the scenes of these names, in alphabetical order."""
    logs = {scene.log_token for scene in _by_token(folder, "scene", _Scene).values() if scene.name in names}
    return sorted({log.location for log in _by_token(folder, "log", _Log).values() if log.token in logs})


def decode_file(path: Path, kind: type[_T]) -> _T:
    """Decodes a JSON file. It is mapped, so a `msgspec.Raw` in the result costs no memory for its text."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    check_limit(path.stat().st_size, MAX_TABLE_BYTES, f"bytes in {path}")
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), type=kind)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read {path}: {error}. Download it again") from None


def _by_token(folder: Path, table: str, kind: type[_R]) -> dict[str, _R]:
    return {record.token: record for record in decode_file(folder / f"{table}.json", list[kind])}  # type: ignore[valid-type,attr-defined]


def _read_boxes(folder: Path, samples_of: Mapping[str, Sequence[_Sample]]) -> dict[str, _Boxes]:
    boxes_of = {scene: _Boxes() for scene in samples_of}
    by_token, by_time = {}, {}
    for scene, samples in samples_of.items():
        for index, sample in enumerate(samples):
            by_token[sample.token] = by_time[sample.timestamp] = boxes_of[scene], index
    for box in _where(folder / "sample_annotation.json", _Annotation, "sample_token", str, by_token):
        boxes, index = by_token[box.sample_token]
        boxes.add(index, box.instance_token, box, box.size)
    # A sample has the time of its lidar sweep, and so has that sweep's pose. That spares sample_data.json.
    for pose in _where(folder / "ego_pose.json", _EgoPose, "timestamp", int, by_time):
        boxes, index = by_time.pop(pose.timestamp)  # two sensors may share a time
        boxes.add(index, EGO, pose, (0, 0, 0))
    return boxes_of


def _where(
    path: Path, kind: type[_T], field: str, field_type: type[_K], wanted: Container[_K]
) -> Iterator[_T]:
    """The records whose field has a wanted value. Of the others, only that field is decoded."""
    decode_key = msgspec.json.Decoder(msgspec.defstruct("Key", [(field, field_type)], gc=False)).decode
    decode = msgspec.json.Decoder(kind).decode
    for number, text in enumerate(decode_file(path, list[msgspec.Raw]), 1):
        try:
            if getattr(decode_key(text), field) in wanted:
                yield decode(text)
        except (ValueError, msgspec.DecodeError) as error:
            raise InputError(f"{path}, record {number}: {error}. Download it again") from None
