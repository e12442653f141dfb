"""Reads, checks and writes the motion and interaction challenges' submissions."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxeval.data.catalogue import prepare
from jaxeval.data.parallel import runs_of
from jaxeval.data.predictions.leaderboard import require_own_format
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import Predictions
from jaxeval.data.store.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.files import StrPath, replacing
from jaxeval.limits import check_limit
from jaxeval.waymo.files.archives import read_shards, write_archive
from jaxeval.waymo.files.messages import MESSAGES, parse
from jaxeval.waymo.files.predictions import ScenarioPrediction, decode, encode
from jaxeval.waymo.files.rows import from_rows, to_rows
from jaxeval.waymo.files.scenarios import MAX_SCENARIO_ID_CHARACTERS
from jaxeval.waymo.records import INTERACTION, MOTION

if TYPE_CHECKING:
    from google.protobuf.message import Message

SCENARIOS_PER_SHARD = 1000

_MOTION_TYPE, _INTERACTION_TYPE = 1, 2  # values of submission_type
_PROTOCOLS = {_MOTION_TYPE: MOTION, _INTERACTION_TYPE: INTERACTION}
_REQUIRED_FIELDS = ("submission_type", "uses_lidar_data", "uses_camera_data", "uses_public_model_pretraining")


@dataclasses.dataclass(frozen=True)
class Method:
    """What the challenge's server asks about the method.

    The server requires `account_name`, `unique_method_name` and `num_model_parameters`, which is a whole
    number followed by K, M, B or T, such as "65M". `authors` and `public_model_names` are lists of names.
    """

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


def read_submission(path: StrPath) -> Submission:
    """Reads a submission as it is, from a binproto or a .tar.gz of them. Nothing is extracted to disk.

    The result has the `method`, whether the file is `joint`, and in `scenarios` a `ScenarioPrediction` with
    every mode for each scenario id.
    """
    path = Path(path)
    scenarios: dict[str, ScenarioPrediction] = {}
    kinds, method = set(), Method()
    for where, data in read_shards(path):
        shard = parse("MotionChallengeSubmission", data, where)
        if shard.submission_type:
            kinds.add(shard.submission_type)
        if method == Method():
            method = _method_of(shard)
        for entry in shard.scenario_predictions:
            prediction = decode(entry, where)
            name = prediction.scenario_id
            if not name:
                raise InputError(f"{where} has an entry with no scenario_id")
            check_limit(len(name), MAX_SCENARIO_ID_CHARACTERS, f"characters in a scenario_id in {where}")
            if name in scenarios:
                raise InputError(f"{where}: scenario {name!r} is repeated")
            scenarios[name] = prediction
            kinds.add(_INTERACTION_TYPE if prediction.joint else _MOTION_TYPE)
            if len(kinds) > 1:
                raise InputError(
                    f"{where}: scenario {name!r} has {'joint' if prediction.joint else 'single'} "
                    "predictions, which disagrees with the submission_type or another scenario"
                )
    if not scenarios:
        raise InputError(f"{path} holds no predictions; is it a MotionChallengeSubmission?")
    return Submission(path, next(iter(scenarios.values())).joint, scenarios, method)


def _method_of(shard: "Message") -> Method:
    values = {field.name: getattr(shard, field.name) for field in dataclasses.fields(Method)}
    for name in ("authors", "public_model_names"):
        values[name] = tuple(values[name])
    return Method(**values)


def read_predictions(path: StrPath, data: Dataset | None = None) -> Predictions:
    """Reads a submission for `jaxeval.evaluate`. The file says which challenge it is for.

    Args:
        path: The upload, or one binproto.
        data: If it is given, it must have Waymo's own windows.
    """
    if data is not None and data.info.windows != "challenge":
        raise InputError(
            f"{path} is read as a Waymo submission, which does not fit {data.info.windows} windows: "
            "give an .npz file or a table"
        )
    return _as_rows(read_submission(path))


def _as_rows(submission: Submission) -> Predictions:
    scenarios, path = list(submission.scenarios.values()), submission.path
    if not any(scenario.object_id.size for scenario in scenarios):
        raise InputError(f"{path} predicts no object, in scenario {scenarios[0].scenario_id!r} or any other")
    return to_rows(scenarios, str(path))


def check_upload(path: StrPath, data: Dataset, protocol: str) -> None:
    """What the server demands beyond forecasts that can be scored. UniTraj's windows have no server."""
    if data.info.windows != "challenge":
        return
    require_own_format(path, "MotionChallengeSubmission messages", "jaxeval.waymo.write_submission")
    for where, content in read_shards(Path(path)):
        shard = parse("MotionChallengeSubmission", content, where)
        if missing := [name for name in _REQUIRED_FIELDS if not shard.HasField(name)]:
            raise InputError(f"{where} lacks {', '.join(missing)}, which the server requires, even if false")
        _method_of(shard).check(where)
        if (challenge := _PROTOCOLS.get(shard.submission_type)) is None:
            raise InputError(f"{where}: submission_type must be MOTION_PREDICTION or INTERACTION_PREDICTION")
        if protocol in _PROTOCOLS.values() and protocol != challenge:
            raise InputError(
                f"{where} is a submission for {challenge}, not for {protocol}: predict with that protocol "
                "and write the file again"
            )


def check_submission(
    path: StrPath, data: Dataset | StrPath, protocol: str | None = None, *, as_given: bool = False
) -> Submission:
    """Reads a submission and checks that it is ready for upload. It needs no ground truth.

    Exactly the tracks to predict must have 16 finite points, and every shard must have the fields that the
    server requires.

    Args:
        path: The upload, or one binproto.
        data: The split that it is for: records, a prepared folder or a `Dataset`.
        protocol: "waymo" or "waymo_interaction", to refuse the other challenge's file.
        as_given: Accept numbers that seem to be in another frame, unit or type.
    """
    if not isinstance(data, Dataset):
        data = prepare("waymo", data)
    submission = read_submission(path)
    check_upload(path, data, protocol or (INTERACTION if submission.joint else data.info.protocol))
    MatchedPredictions(dataclasses.replace(_as_rows(submission), as_given=as_given), data)
    return submission


def write_submission(
    path: StrPath,
    predictions: Predictions | Iterable[ScenarioPrediction],
    method: Method,
    *,
    joint: bool = False,
) -> None:
    """Writes a submission. Nothing is written unless all of it passes the checks.

    Args:
        path: The upload if it ends in .tar.gz or .tgz, and otherwise one binproto.
        predictions: What `jaxeval.predict` returns, or a `ScenarioPrediction` for each scenario, which may
            come from a generator.
        method: What the server asks about the method.
        joint: Write `Predictions` for the interaction challenge, even if their own `joint` is False.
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
        else:
            write_archive(temporary, (body + header for header, body in shards))


def _serialized_shards(
    predictions: Iterable[ScenarioPrediction], method: Method, where: str
) -> Iterator[tuple[bytes, bytes]]:
    """Yields the submission's own fields, and a run of scenarios, each serialized."""
    submission = MESSAGES["MotionChallengeSubmission"]
    seen: set[str] = set()
    kinds = set()
    for run in runs_of(SCENARIOS_PER_SHARD, predictions):
        body = submission()
        for prediction in run:
            body.scenario_predictions.append(encode(prediction, where))
            name = prediction.scenario_id
            if name in seen:
                raise InputError(f"{where}: scenario {name!r} is repeated")
            seen.add(name)
            kinds.add(kind := _INTERACTION_TYPE if prediction.joint else _MOTION_TYPE)
            if len(kinds) > 1:
                raise InputError(f"{where}: scenario {name!r} mixes joint and single predictions")
        header = submission(submission_type=kind, **dataclasses.asdict(method))
        yield header.SerializeToString(), body.SerializeToString()
    if not seen:
        raise InputError(f"{where}: there are no predictions to write")
