"""TrajNet++'s ndjson: a `scene` or a `track` object on each line."""

import json
from pathlib import Path

import numpy as np

from jaxeval.data.tables.table import Table
from jaxeval.data.tables.text_blocks import Block, Kind, floats_of
from jaxeval.data.tables.text_files import open_text
from jaxeval.data.tables.text_table import BLOCK_CHARACTERS
from jaxeval.errors import InputError

_ByLine = dict[int, tuple[float, ...]]
_TRACK_FIELDS = ("frame", "id", "x", "y", "mode", "scene")
_SCENE_FIELDS = ("id", "primary", "first frame", "last frame", "fps", "tag")
# The official writer's two kinds of track line, less their numbers.
_FORMS = (
    b'{"track": {"f": , "p": , "x": , "y": }}\n',
    b'{"track": {"f": , "p": , "x": , "y": , "prediction_number": , "scene_id": }}\n',
)
_WORDS = bytes(set(_FORMS[1]) - set(b",\n"))


def read_ndjson(path: Path) -> tuple[Table, Table]:
    """The scenes and the tracks. What a line leaves out is NaN."""
    scenes: _ByLine = {}
    tracks, track_lines, first_line = [], [], 1
    with open_text(path) as file:
        while block := file.readlines(BLOCK_CHARACTERS):
            usual = np.array([line.startswith('{"track"') for line in block])
            rows = _as_officially_written([block[i] for i in np.flatnonzero(usual).tolist()])
            if rows is None:
                usual[:] = False
            else:
                tracks.append(rows)
                track_lines.append(first_line + np.flatnonzero(usual))
            others: _ByLine = {}
            for index in np.flatnonzero(~usual).tolist():
                if block[index].strip():
                    is_scene, values = _parse(block[index], path, first_line + index)
                    (scenes if is_scene else others)[first_line + index] = values
            tracks.append(np.array(list(others.values())).reshape(-1, len(_TRACK_FIELDS)))
            track_lines.append(np.array(list(others), np.int64))
            first_line += len(block)
    if not sum(map(len, tracks)):
        raise InputError(f"{path} has no track lines")
    return (
        _table(path, _SCENE_FIELDS, np.array(list(scenes.values())), np.array(list(scenes))),
        _table(path, _TRACK_FIELDS, np.concatenate(tracks), np.concatenate(track_lines)),
    )


def _table(path: Path, fields: tuple[str, ...], rows: np.ndarray, lines: np.ndarray) -> Table:
    return Table(str(path), dict(zip(fields, rows.reshape(-1, len(fields)).T, strict=True)), lines=lines)


def _as_officially_written(lines: list[str]) -> np.ndarray | None:
    """Lines that differ only in their numbers are a CSV table once the words are deleted."""
    text = "".join(lines).encode()
    skeleton = text.replace(b"NaN", b"0").translate(None, b"0123456789.-")
    if lines and any(skeleton == form * len(lines) for form in _FORMS):
        width = skeleton.count(b",") // len(lines) + 1
        numbers = text.replace(b"NaN", b"NAN").translate(None, _WORDS).decode()
        columns = Block(numbers, ",", width).columns(dict.fromkeys(range(width), Kind.NUMBER))
        if columns and not any(column.null_count for column in columns.values()):
            rows = np.full((len(lines), len(_TRACK_FIELDS)), np.nan)
            rows[:, :width] = np.stack([floats_of(column) for column in columns.values()], axis=1)
            return rows
    return None


def _parse(line: str, path: Path, number: int) -> tuple[bool, tuple[float, ...]]:
    try:
        item = json.loads(line)
        if "scene" in item:
            scene = item["scene"]
            tag = scene.get("tag")
            tag = tag[0] if isinstance(tag, list) and tag else tag
            values = [*(scene[key] for key in ("id", "p", "s", "e")), scene.get("fps"), tag or None]
        else:
            track = item["track"]
            values = [*(track[key] for key in "fpxy"), track.get("prediction_number"), track.get("scene_id")]
        return "scene" in item, tuple(map(_number, values))
    except KeyError as error:
        raise InputError(f"{path}, line {number}: the key {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}, line {number}: cut off, or not a scene or a track ({error})") from error


def _number(value: float | str | None) -> float:
    return np.nan if value is None else float(value)
