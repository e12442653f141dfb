"""The prediction challenge's splits: their scenes, their folder of tables, and the agents that they list."""

from pathlib import Path

from jaxeval.data.splits import check_split
from jaxeval.errors import InputError
from jaxeval.nuscenes.tables import decode_file

# The scenes' numbers, as Motional's nuscenes-devkit 1.2.0 assigns them.
_SCENES = {
    "mini_train": "61 553 655 757 796 1077 1094 1100",
    "mini_val": "103 916",
    "train": """
        301-306 315-318 321 323-324 328 347-386 388-403 405-408 410-459 461-465 467-469 471-472 474-480
        499-502 504-515 517-518 525-539 541-546 566 568 570-578 580 582-600 639-679 681 683-689 695-698
        700-701 703-719 726-728 730-731 733-741 744 746-747 749-752 757-765 767-769 786-787 789-792 803-806
        808-813 815-817 819-822 847-856 858 860-866 868-873 875-878 880 882-903 945 947 949 952-953 955-961
        975-984 988-992 994-1025 1044-1058 1074-1102 1104-1110""",
    "train_val": """
        1-2 4-11 19-34 41-76 120-135 138-139 149-152 154-155 157-168 170-185 187-188 190-196 199-200 202-204
        206-214 218-220 222 224-264 283-300""",
    "val": """
        3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638
        770-771 775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073""",
}
FULL, MINI = "v1.0-trainval", "v1.0-mini"
_SPLITS_OF = {FULL: ("train", "train_val", "val"), MINI: ("mini_train", "mini_val")}
_LISTING = "maps/prediction/prediction_scenes.json"


def scene_names(split: str) -> list[str]:
    """A split's scenes, in order.

    >>> scene_names("mini_val")
    ['scene-0103', 'scene-0916']
    """
    check_split(split, _SCENES)
    spans = [span.split("-") for span in _SCENES[split].split()]
    return [f"scene-{number:04}" for span in spans for number in range(int(span[0]), int(span[-1]) + 1)]


def table_folders(data: Path) -> dict[str, Path]:
    """The folders of tables in `data` by version, the full one first. `data` may be one of them."""
    if data.absolute().name in _SPLITS_OF:
        return {data.absolute().name: data.absolute()}
    if found := {version: data / version for version in _SPLITS_OF if (data / version).is_dir()}:
        return found
    raise InputError(
        f"{data} has no folder {FULL} or {MINI}: give the folder that holds one of them and maps"
    )


def splits_in(data: Path) -> list[str]:
    return [split for version in table_folders(data) for split in _SPLITS_OF[version]]


def choose(data: Path, split: str | None) -> tuple[Path, str]:
    """The folder of tables to read, and the split: by default that folder's validation split."""
    folders = table_folders(data)
    split = split or ("val" if FULL in folders else "mini_val")
    own = (folder for version, folder in folders.items() if split in _SPLITS_OF[version])
    return next(own, next(iter(folders.values()))), split


def listed_agents(root: Path, split: str) -> dict[str, list[str]]:
    """For each of the split's scenes that has any, the "<instance>_<sample>" names to forecast."""
    names, path = scene_names(split), root / _LISTING
    if not path.is_file():
        raise InputError(
            f"there is no file {path}: unpack the map expansion, version 1.3, into {root / 'maps'}"
        )
    listing = decode_file(path, dict[str, list[str]])
    if not (listed := {name: listing[name] for name in names if listing.get(name)}):
        raise InputError(f"{path} lists no agent in any scene of the split {split}")
    return listed
