"""Waymo's and TensorFlow's protobuf messages, described at run time: only the fields in use."""

from typing import Any

from jaxeval.errors import InputError, require

require("google.protobuf", extra="waymo")
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory  # noqa: E402

# For each message, its fields as name: (number, type). "[]" marks a list and "[packed]" one that
# is written packed. Enums are read as integers, and text as bytes where it may be malformed.
Schema = dict[str, dict[str, tuple[int, str]]]

_FEATURE_KINDS = {
    "lane": (3, "Lane"),
    "road_line": (4, "Line"),
    "road_edge": (5, "Line"),
    "stop_sign": (7, "StopSign"),
    "crosswalk": (8, "Outline"),
    "speed_bump": (9, "Outline"),
    "driveway": (10, "Outline"),
}
SCHEMA: Schema = {
    "ObjectState": {
        "center_x": (2, "double"),
        "center_y": (3, "double"),
        "center_z": (4, "double"),
        "length": (5, "float"),
        "width": (6, "float"),
        "height": (7, "float"),
        "heading": (8, "float"),
        "velocity_x": (9, "float"),
        "velocity_y": (10, "float"),
        "valid": (11, "bool"),
    },
    # States stay serialized, for `decode_states` to read all at once.
    "Track": {"id": (1, "int32"), "object_type": (2, "int32"), "states": (3, "bytes[]")},
    "RequiredPrediction": {"track_index": (1, "int32")},
    "Scenario": {
        "tracks": (2, "Track[]"),
        "scenario_id": (5, "bytes"),
        "sdc_track_index": (6, "int32"),
        "tracks_to_predict": (11, "RequiredPrediction[]"),
    },
    "MapPoint": {"x": (1, "double"), "y": (2, "double")},
    "LaneState": {"lane": (1, "int64"), "state": (2, "int32"), "stop_point": (3, "MapPoint")},
    "DynamicMapState": {"lane_states": (1, "bytes[]")},
    "Lane": {"speed_limit_mph": (1, "double"), "type": (2, "int32"), "points": (8, "bytes[]")},
    "Line": {"type": (1, "int32"), "points": (2, "bytes[]")},
    "StopSign": {"points": (2, "bytes[]")},
    "Outline": {"points": (1, "bytes[]")},
    "MapFeature": {"id": (1, "int64"), **_FEATURE_KINDS},
    # A Scenario's map is read apart from its tracks, so that it costs nothing unless it is asked for.
    "ScenarioMap": {"dynamic_map_states": (7, "DynamicMapState[]"), "map_features": (8, "MapFeature[]")},
    # The same bytes, with the features and the points declared as single messages. Protobuf merges the
    # repeats of a single message, which gathers each kind's coordinates in two lists.
    "MergedMap": {"map_features": (8, "MergedFeature")},
    "MergedFeature": {name: (number, f"Merged{kind}") for name, (number, kind) in _FEATURE_KINDS.items()},
    "MergedLane": {"points": (8, "MergedPoints")},
    "MergedLine": {"points": (2, "MergedPoints")},
    "MergedStopSign": {"points": (2, "MergedPoints")},
    "MergedOutline": {"points": (1, "MergedPoints")},
    "MergedPoints": {"x": (1, "double[]"), "y": (2, "double[]"), "z": (3, "double")},
    "Example": {"features": (1, "Features")},
    "Features": {"feature": (1, "FeatureEntry[]")},
    "FeatureEntry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Feature": {
        "bytes_list": (1, "BytesList"),
        "float_list": (2, "FloatList"),
        "int64_list": (3, "Int64List"),
    },
    "BytesList": {"value": (1, "bytes[]")},
    "FloatList": {"value": (1, "float[packed]")},
    "Int64List": {"value": (1, "int64[packed]")},
    "Trajectory": {"center_x": (2, "float[packed]"), "center_y": (3, "float[packed]")},
    "ScoredTrajectory": {"trajectory": (1, "Trajectory"), "confidence": (2, "float")},
    "SingleObjectPrediction": {
        "object_id": (1, "int32"),
        "trajectories": (2, "ScoredTrajectory[]"),
    },
    "PredictionSet": {"predictions": (1, "SingleObjectPrediction[]")},
    "ObjectTrajectory": {"object_id": (1, "int32"), "trajectory": (2, "Trajectory")},
    "ScoredJointTrajectory": {
        "trajectories": (2, "ObjectTrajectory[]"),
        "confidence": (3, "float"),
    },
    "JointPrediction": {"joint_trajectories": (1, "ScoredJointTrajectory[]")},
    "ChallengeScenarioPredictions": {
        "scenario_id": (1, "bytes"),
        "single_predictions": (2, "PredictionSet"),
        "joint_prediction": (3, "JointPrediction"),
    },
    "MotionChallengeSubmission": {
        "scenario_predictions": (1, "bytes[]"),  # parsed one at a time, to bound memory
        "submission_type": (2, "int32"),
        "account_name": (3, "string"),
        "unique_method_name": (4, "string"),
        "authors": (5, "string[]"),
        "affiliation": (6, "string"),
        "description": (7, "string"),
        "method_link": (8, "string"),
        "uses_lidar_data": (9, "bool"),
        "uses_camera_data": (10, "bool"),
        "uses_public_model_pretraining": (11, "bool"),
        "num_model_parameters": (12, "string"),
        "public_model_names": (13, "string[]"),
    },
}


def message_classes(schema: Schema) -> dict[str, Any]:
    """Builds proto2 classes in a pool of their own, so they never clash with Waymo's package."""
    kinds: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="waymo.proto", syntax="proto2")
    for name, fields in schema.items():
        described = file.message_type.add(name=name)
        for field_name, (number, spelling) in fields.items():
            kind, is_list, packing = spelling.partition("[")
            label = kinds.LABEL_REPEATED if is_list else kinds.LABEL_OPTIONAL
            field = described.field.add(name=field_name, number=number, label=label)
            if kind in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
            if packing == "packed]":
                field.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in schema}


MESSAGES = message_classes(SCHEMA)


def parse(name: str, data: bytes, where: str) -> Any:
    """Parses `data` as the message `name`. An error starts with `where`."""
    try:
        return MESSAGES[name].FromString(data)
    except message.DecodeError:
        raise InputError(f"{where} is not a well-formed {name} message") from None


def text(data: bytes) -> str:
    """An id as text."""
    return data.decode(errors="backslashreplace")
