"""Challenge submissions: one serialized message, or a .tar.gz of several."""

import dataclasses
import gzip
import io
import itertools
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from jaxeval.data.predictions.rows import Predictions
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import check_limit
from jaxeval.waymo.files.messages import MESSAGES, parse
from jaxeval.waymo.files.predictions import ScenarioPrediction, decode, encode
from jaxeval.waymo.files.rows import from_rows, to_rows
from jaxeval.waymo.files.scenarios import MAX_SCENARIO_ID_CHARACTERS, read_scenarios

# After decompression. A whole split, with six modes for eight objects each, takes 0.3 GB.
MAX_SUBMISSION_BYTES = (2 << 30) - 1
MAX_ARCHIVE_MEMBERS = 100_000
SCENARIOS_PER_SHARD = 1000

_MOTION, _INTERACTION = 1, 2
_GZIP_MAGIC = b"\x1f\x8b"  # no protobuf message starts so


@dataclasses.dataclass(frozen=True)
class Method:
    """What the challenge's server asks about the method."""

    account_name: str = ""
    unique_method_name: str = ""
    num_model_parameters: str = ""  # such as "65M"
    authors: Sequence[str] = ()
    affiliation: str = ""
    description: str = ""
    method_link: str = ""
    uses_lidar_data: bool = False
    uses_camera_data: bool = False
    uses_public_model_pretraining: bool = False
    public_model_names: Sequence[str] = ()

    def check(self, where: object) -> None:
        """Raises if a field that the server requires is missing or malformed."""
        for name in ("account_name", "unique_method_name"):
            if not getattr(self, name):
                raise InputError(f"{where}: the method needs its {name}")
        if not re.fullmatch(r"[0-9]+[KMBT]", str(self.num_model_parameters)):
            raise InputError(
                f"{where}: num_model_parameters must be a whole number and K, M, B or T, such as "
                f"'65M'; got {self.num_model_parameters!r}"
            )
        for name in ("authors", "public_model_names"):
            if isinstance(getattr(self, name), str):
                raise InputError(f"{where}: {name} must be a list of names, not one string")


@dataclasses.dataclass(frozen=True)
class Submission:
    """A submission's predictions by scenario id."""

    path: Path
    joint: bool  # for the interaction challenge
    scenarios: Mapping[str, ScenarioPrediction]
    method: Method

    def prediction(self, scenario_id: str, required: Iterable[int]) -> ScenarioPrediction | None:
        """A scenario's predictions, which must be of exactly the `required` objects."""
        found = self.scenarios.get(scenario_id)
        if found is not None:
            found.check_objects(required, str(self.path))
        elif ids := [int(i) for i in required]:
            raise InputError(f"{self.path} has no scenario {scenario_id!r}, with objects {ids}")
        return found

    def check_no_others(self, scenario_ids: Iterable[str]) -> None:
        """Raises if the submission holds a scenario that is not among `scenario_ids`."""
        if extra := sorted(self.scenarios.keys() - set(scenario_ids)):
            raise InputError(
                f"{self.path}: scenario {extra[0]!r} is not in the data "
                f"({len(extra)} of the {len(self.scenarios)} predicted scenarios are not)"
            )


def read_submission(path: StrPath) -> Submission:
    """Reads a binproto or a .tar.gz of them, which is never extracted to disk."""
    path = Path(path)
    scenarios: dict[str, ScenarioPrediction] = {}
    kinds, method = set(), Method()
    for where, data in _shards(path):
        shard = parse("MotionChallengeSubmission", data, where)
        if shard.submission_type:
            kinds.add(shard.submission_type)
        if method == Method():
            values = {f.name: getattr(shard, f.name) for f in dataclasses.fields(Method)}
            for name in ("authors", "public_model_names"):
                values[name] = tuple(values[name])
            method = Method(**values)
        for entry in shard.scenario_predictions:
            prediction = decode(entry, where)
            name = prediction.scenario_id
            if not name:
                raise InputError(f"{where} has an entry with no scenario_id")
            check_limit(len(name), MAX_SCENARIO_ID_CHARACTERS, f"characters in a scenario_id in {where}")
            if name in scenarios:
                raise InputError(f"{where}: scenario {name!r} is repeated")
            scenarios[name] = prediction
            kinds.add(_INTERACTION if prediction.joint else _MOTION)
            if len(kinds) > 1:
                raise InputError(
                    f"{where}: scenario {name!r} has {'joint' if prediction.joint else 'single'} "
                    "predictions, which disagrees with the submission_type or another scenario"
                )
    if not scenarios:
        raise InputError(f"{path} holds no predictions; is it a MotionChallengeSubmission?")
    return Submission(path, next(iter(scenarios.values())).joint, scenarios, method)


def read_predictions(path: StrPath, data: Dataset | None = None) -> Predictions:
    """A submission as `jaxeval.evaluate` takes it. The file says which challenge it is for."""
    if data is not None and data.info.windows != "challenge":
        raise InputError(
            f"{path} is read as a Waymo submission, which does not fit {data.info.windows} windows: "
            "give an .npz file or a table"
        )
    scenarios = list(read_submission(path).scenarios.values())
    if not any(scenario.object_id.size for scenario in scenarios):
        raise InputError(f"{path} predicts no object, in scenario {scenarios[0].scenario_id!r} or any other")
    return to_rows(scenarios, str(path))


def check_submission(path: StrPath, data: StrPath) -> Submission:
    """Reads a submission and checks that it is ready for upload, against the records at `data`.

    The records need no future, so this works on the test split.
    """
    submission = read_submission(path)
    submission.method.check(path)
    seen = []
    for scenario in read_scenarios(data):
        seen.append(scenario.scenario_id)
        required = scenario.object_id[scenario.to_predict]
        if (prediction := submission.prediction(scenario.scenario_id, required)) is not None:
            prediction.checked(str(path))
    submission.check_no_others(seen)
    return submission


def write_submission(
    path: StrPath,
    predictions: Predictions | Iterable[ScenarioPrediction],
    method: Method,
    *,
    joint: bool = False,
) -> None:
    """Writes a submission, or nothing unless all of it passes the checks.

    Args:
        path: The upload if it ends in .tar.gz or .tgz, and otherwise one binproto.
        predictions: What `jaxeval.predict` returns, or one item a scenario, which may be a generator.
        method: What the server asks about the method.
        joint: Write `Predictions` for the interaction challenge. A scenario's own shape says which it is for.
    """
    path = Path(path)
    method.check(path)
    if isinstance(predictions, Predictions):
        predictions = from_rows(predictions, joint=joint or predictions.joint)
    shards = _serialized_shards(predictions, method, str(path))
    with replacing(path) as temporary:
        if not path.name.lower().endswith((".tar.gz", ".tgz")):
            # Protobuf merges messages that follow each other, so only the first has the method.
            with open(temporary, "wb") as file:
                for number, (header, body) in enumerate(shards):
                    file.write(body if number else body + header)
            return
        # Coordinates hardly compress, so a higher level would only be slower.
        with tarfile.open(temporary, "w:gz", compresslevel=1) as archive:
            for number, (header, body) in enumerate(shards):
                member = tarfile.TarInfo(f"submission.binproto-{number:05d}")
                member.size = len(body) + len(header)
                archive.addfile(member, io.BytesIO(body + header))


def _serialized_shards(
    predictions: Iterable[ScenarioPrediction], method: Method, where: str
) -> Iterator[tuple[bytes, bytes]]:
    """Yields the submission's own fields, and a run of scenarios, each serialized."""
    submission = MESSAGES["MotionChallengeSubmission"]
    seen: set[str] = set()
    kinds = set()
    remaining = iter(predictions)
    while run := list(itertools.islice(remaining, SCENARIOS_PER_SHARD)):
        body = submission()
        for prediction in run:
            body.scenario_predictions.append(encode(prediction, where))
            name = prediction.scenario_id
            if name in seen:
                raise InputError(f"{where}: scenario {name!r} is repeated")
            seen.add(name)
            kinds.add(kind := _INTERACTION if prediction.joint else _MOTION)
            if len(kinds) > 1:
                raise InputError(f"{where}: scenario {name!r} mixes joint and single predictions")
        header = submission(submission_type=kind, **dataclasses.asdict(method))
        yield header.SerializeToString(), body.SerializeToString()
    if not seen:
        raise InputError(f"{where}: there are no predictions to write")


def _shards(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yields each serialized submission in the file, with its name for messages."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb") as file:
        if not file.peek(2).startswith(_GZIP_MAGIC):
            _check_size(path.stat().st_size, path)
            yield str(path), file.read()
            return
        try:
            with gzip.open(file) as stream:
                yield from _members(_Bounded(stream, path), path)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is not a whole, undamaged .tar.gz: {error}") from None


class _Bounded(io.RawIOBase):
    """A stream that raises once it has given more than a submission may hold."""

    def __init__(self, stream: gzip.GzipFile, path: Path) -> None:
        self.stream, self.path = stream, path

    def read(self, size: int = -1, /) -> bytes:
        _check_size(self.stream.tell() + size, self.path)
        return self.stream.read(size)


def _members(stream: _Bounded, path: Path) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        for number, member in enumerate(archive):
            if number == MAX_ARCHIVE_MEMBERS:
                raise InputError(f"{path} has more than {MAX_ARCHIVE_MEMBERS:,} members")
            _check_size(member.offset_data + member.size, path)
            # Archives made on macOS carry hidden files beside the real ones.
            if member.isdir() or PurePosixPath(member.name).name.startswith("."):
                continue
            where = f"{path} ({member.name})"
            content = archive.extractfile(member) if member.isfile() else None
            if content is None or member.issparse():
                raise InputError(f"{where} is a link or a special file, not a submission")
            yield where, content.read()
    while stream.read(1 << 16):  # gzip checks its CRC only at the end
        pass


def _check_size(size: int, path: Path) -> None:
    if size > MAX_SUBMISSION_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_SUBMISSION_BYTES:,} bytes")
