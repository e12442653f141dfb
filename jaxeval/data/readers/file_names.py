"""The names that each data set's reader takes from a folder, so that no result is written under one."""

_COMPRESSIONS = ("", ".gz", ".bz2", ".xz", ".zip")
_TEXT, _PARQUET = ("*.csv", "*.tsv", "*.txt", "*.dat", "*.tab", "*.tab"), ("*.parquet", "*.pq")
_ETH_UCY = ("biwi_*.txt", "crowds_*.txt", "students*.txt", "uni_examples*.txt")
_LCAS = ("*.ndjson", "lcas*.csv")
_NUSCENES_TABLES = (
    "attribute",
    "calibrated_sensor",
    "category",
    "ego_pose",
    "instance",
    "log",
    "map",
    "sample*",
    "scene",
    "sensor",
    "visibility",
)
_NAMES = {
    "simulated": (),
    "eth_ucy": _ETH_UCY,
    "pedestrians": (*_ETH_UCY, *_LCAS),
    "eth_original": ("obsmat.txt",),
    "ucy_original": ("*.vsp",),
    "lcas": _LCAS,
    "sdd": ("annotations.txt",),
    "trajnetpp": ("*.ndjson",),
    # Deeper down, a text file is read only if it has the columns of tracks, which results lack.
    "tracks": (*(f"{folder}/{name}" for folder in ("", "/tracks") for name in _TEXT), *_PARQUET),
    "av1": ("*.csv",),
    "av2": ("scenario_*.parquet", "log_map_archive_*.json"),
    "nuscenes": (
        "ground_truth.json",
        "prediction_scenes.json",
        "expansion/boston-*.json",
        "expansion/singapore-*.json",
        *(f"v1.0-*/{table}.json" for table in _NUSCENES_TABLES),
    ),
    "waymo": ("*tfrecord*",),
}
PREDICTION_NAMES = ("*.ndjson",)


def data_names(dataset: str) -> tuple[str, ...]:
    """Shell patterns for lower-case names. A data set from another package may take any table."""
    names = _NAMES.get(dataset, _TEXT + _PARQUET)
    return tuple(name + suffix for name in names for suffix in _COMPRESSIONS)
