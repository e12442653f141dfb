"""The pedestrian data sets and the user's own tracks, with their protocols."""

from jaxeval.data.records import (
    PARQUET_NAMES,
    SEED,
    SPLIT,
    TEXT_TABLE_NAMES,
    DatasetRecord,
    Option,
    ProtocolRecord,
    Resampling,
)
from jaxeval.registry import deferred

_LENGTHS = (
    Option("obs_len", int, "Observed steps; 8 by default, and 9 for TrajNet++."),
    Option("pred_len", int, "Predicted steps; 12 by default."),
)
_WINDOWS = (
    Option("windows", str, "Which agents are scored: complete (default), social_gan, partial or sliding."),
    *_LENGTHS,
)
_EVERY = Option("every", int, "Keep every n-th sample time.")
_UNIT = Option("unit", str, "The unit of the files' positions, such as m, cm, mm, ft or px.")
_ETH_UCY_FILES = ("biwi_*.txt", "crowds_*.txt", "students*.txt", "uni_examples*.txt")
_LCAS_FILES = ("*.ndjson", "lcas*.csv")
# Deeper down, a text file is read only if it has the columns of tracks, which results lack.
_TRACK_FILES = (*(f"{top}/{name}" for top in ("", "/tracks") for name in TEXT_TABLE_NAMES), *PARQUET_NAMES)


def _windowed(name: str, summary: str, file_names: tuple[str, ...], *options: Option) -> DatasetRecord:
    read = deferred(f"jaxeval.data.readers.{name}:read")
    return DatasetRecord(name, summary, read, (*_WINDOWS, *options), file_names=file_names)


RECORDS = (
    _windowed("simulated", "a seeded crowd", (), SEED, Option("frames", int, "Frames to simulate.")),
    _windowed(
        "eth_ucy",
        "ETH/UCY in four columns",
        _ETH_UCY_FILES,
        SPLIT,
        Option("test_scene", str, "The set that a fold leaves out, such as zara1."),
        _UNIT,
    ),
    _windowed("pedestrians", "ETH/UCY with L-CAS", (*_ETH_UCY_FILES, *_LCAS_FILES), _UNIT),
    _windowed("eth_original", "ETH at its true rate", ("obsmat.txt",), _UNIT),
    _windowed("ucy_original", "UCY's splines", ("*.vsp",), _EVERY, _UNIT),
    _windowed("lcas", "L-CAS", _LCAS_FILES, SPLIT, _UNIT),
    _windowed("sdd", "Stanford Drone", ("annotations.txt",), _EVERY),
    DatasetRecord(
        "trajnetpp",
        "TrajNet++",
        deferred("jaxeval.data.trajnetpp:read"),
        (*_LENGTHS, _UNIT),
        read_submission=deferred("jaxeval.data.trajnetpp:read_predictions"),
        check_submission=deferred("jaxeval.data.predictions.ndjson:check_upload"),
        resampling=Resampling.TRACK_IN_FILE,
        file_names=("*.ndjson",),
    ),
    _windowed(
        "tracks",
        "your own table",
        _TRACK_FILES,
        Option("dt", float, "Seconds between consecutive samples."),
        _EVERY,
        Option("columns", str, "Which column is which, such as frame=t,id=track,x=0,y=1."),
        _UNIT,
        Option("resample", float, "Put samples with any timing on a grid with this many seconds a step."),
        Option("max_gap", float, "The longest gap that --resample bridges, in seconds; 2.2 steps or 0.5 s."),
        Option("targets", str, "A column that marks the agents to score, such as track_to_predict."),
        Option("window_stride", int, "Steps from one scene's present to the next one's; 1 by default."),
        SPLIT,
        Option("split_by", str, "Split by time (default) or by recording."),
        Option("split_shares", str, "The percentages of train, val and test; 70,10,20 by default."),
        Option("by_recording", bool, "Give each recording its own row of results."),
    ),
    ProtocolRecord(
        "eth_ucy",
        "ADE and FDE, or their best of 20",
        {
            "metrics": ("ade", "mse", "min_ade", "min_fde", "joint_minima", "heading"),
            "max_modes": 20,
            "dt": 0.4,
            "by_step": True,
        },
    ),
    ProtocolRecord(
        "trajnetpp",
        "the primary agent's errors and collisions",
        {
            "metrics": ("first_mode", "neighbour_collisions", "first_three", "log_likelihood", "heading"),
            "dt": 0.4,
        },
    ),
)
