"""ETH/UCY in four columns (frame, id, x, y), with its leave-one-out splits."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from jaxeval.data.discovery import Found, named, search
from jaxeval.data.readers.download import fetch
from jaxeval.data.readers.releases import Release, fixed_rate_recording, version_of
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Source
from jaxeval.data.splits import SPLITS, check_split
from jaxeval.data.tables.columns import TIME_NAMES, Schema
from jaxeval.data.tables.sources import read_table
from jaxeval.data.tables.text_files import unpacked_name, unpacked_stem
from jaxeval.data.windows import WindowOptions, windowed_pedestrians
from jaxeval.errors import InputError

DT = 0.4
TEST_RECORDINGS = {
    "eth": ("biwi_eth",),
    "hotel": ("biwi_hotel",),
    "univ": ("students001", "students003"),
    "zara1": ("crowds_zara01",),
    "zara2": ("crowds_zara02",),
}
VERSION = "four-column ETH/UCY of Gupta et al."
FAST_ETH = "Its eth recording is resampled and runs fast; eth_original has the true rate."
CREDIT = (
    "Data: ETH by Pellegrini et al. (ICCV 2009), UCY by Lerner et al. (CGF 2007), "
    "in the four-column form of Gupta et al. (CVPR 2018)."
)
_URL = (
    "https://raw.githubusercontent.com/StanfordASL/Trajectron-plus-plus/"
    "1031c7bd1a444273af378c1ec1dcca907ba59830/experiments/pedestrians/raw/raw/all_data"
)
CHECKSUMS = {
    "biwi_eth.txt": "cf8d3fd342a15f409ebc2a1fc76b91a0f06390bd21f1e11410f3859331ab082b",
    "biwi_hotel.txt": "9caa771bb9153d6b809dd0916b6f86761b641e6bbb15e766c1de3133fbbb7fcf",
    "crowds_zara01.txt": "1147a1962a09abfb86f28c6cddcac862e095a0cf129b3016385b69eacdd09d85",
    "crowds_zara02.txt": "8a649d0f8c9ae75c87c4d23a85f892786b0aa30266e996c7be03e69dafff22ff",
    "crowds_zara03.txt": "16b3e899932c4baacd07f45013d5b921f90bc5a29eb2b0fe42f4d7c904ac3108",
    "students001.txt": "a6d87f278d94136fe39b8be91555487a29ac77259ae403b9dba2d5c18caf7b5b",
    "students003.txt": "e25798b660634330aa89f8bb259425de720e84d0873902726c1d1f4ccff21d6c",
    "uni_examples.txt": "61f432c0ab3070ed0ef150fbeabcd7baf839cab5495a46e6105bd747f0a092a7",
}
_RELEASES = {
    "biwi_eth": Release(5492, "6cabfb3aa8d6", "21fbbde7046a", "d11041907683"),
    "biwi_hotel": Release(6543, "b7968843cd12", "ca688984eaa4", "22b5277371e9"),
    "crowds_zara01": Release(5153, "2200e1a6eb56", "5d0d5bbc8ede", "c8e867a71daf"),
    "crowds_zara02": Release(9722, "0b225e2bbbee", "0464706826ce", "988667010712"),
    "crowds_zara03": Release(5005, "c0f7b334a9e0", "e2602b921531", "51474e06e362"),
    "students001": Release(21813, "6b6648fafab1", "54a088fd5ebe", "8b8c68806ec1"),
    "students003": Release(17953, "c73cbb2f3754", "2a844ba7e06b", "30f2f163c5ee"),
    "uni_examples": Release(2747, "9dc0c140cc49", "f265fc959302", "c9d699fed8d2"),
}
SCHEMA = Schema(
    names={
        "frame": "frame_id",
        "id": "agent_id ped ped_id track_id",
        "x": "pos_x",
        "y": "pos_y",
        "time": TIME_NAMES,
    },
    required=("frame", "id", "x", "y"),
    by_position=("frame id x y", f"frame id {'- ' * 11}x - y -"),  # the second is AgentFormer's
)
_TRAIN_SHARE = 0.8


def read(
    data: Path | None,
    *,
    split: str = "test",
    test_scene: str | None = None,
    unit: str | None = None,
    **window_options: Unpack[WindowOptions],
) -> Source:
    """The five test sets, or one split of the fold that leaves `test_scene` out."""
    check_split(split)
    unknown = InputError(f"test_scene must be one of {', '.join(TEST_RECORDINGS)}, not {test_scene}")
    if test_scene not in (None, *TEST_RECORDINGS):
        raise unknown
    files = Files(data)
    test_scene = test_scene or files.only_fold()
    if test_scene is None and split != "test":
        raise unknown
    if not files.path.is_dir():
        if test_scene is not None:
            raise InputError(f"{data} is one recording, and a fold needs the folder of all eight")
        name = unpacked_stem(files.path)
        rows = {"all": [files.read(files.path, name)]}
        # Record which fold tests on this file, so that a model trained on the file is refused.
        test_scene = next(
            (row for row, names in TEST_RECORDINGS.items() if name.lower() in (row, *names)), None
        )
    elif test_scene is None or split == "test":
        rows = files.test_sets([test_scene] if test_scene else TEST_RECORDINGS)
    else:
        others = [name for name in _RELEASES if name not in TEST_RECORDINGS[test_scene]]
        rows = {"all": [files.part(name, split) for name in others]}
    return windowed_pedestrians(
        rows,
        dataset="eth_ucy",
        version=files.version(),
        dt=DT,
        unit=unit,
        average=tuple(rows) if len(rows) > 1 else (),
        options={"split": split, "test_scene": test_scene},
        notes=(*files.credits(), *files.unread_notes()),
        **window_options,
    )


class Files:
    """Reads recordings from a file, a folder or the download cache, and notes which are the pinned ones."""

    def __init__(self, data: Path | None) -> None:
        if not isinstance(data, Path | None):
            raise InputError("eth_ucy reads only files: for arrays and data frames, use the data set tracks")
        self.path = data or fetch("eth_ucy", _URL, CHECKSUMS, CREDIT)
        self._pinned: dict[str, bool] = {}
        self._found = search(self.path, "eth_ucy", named("*.txt", "*.txt.*", "lcas.*"), deep=False)
        self._paths: dict[str, str] = {}
        self._add(self._found)
        self._at_top = set(self._paths)
        if self.path.is_dir() and self._at_top.isdisjoint(CHECKSUMS):
            # Social-GAN has folders such as eth/train and eth/test, and AgentFormer has eth alone.
            for fold, part in itertools.product(("", *TEST_RECORDINGS), ("", *SPLITS)):
                if (fold or part) and (folder := Path(self._found.root, fold, part)).is_dir():
                    self._add(search(folder, "eth_ucy", named("*.txt", "*.txt.*"), deep=False))

    def _add(self, files: Iterable[str]) -> None:
        """Where a name occurs twice, the uncompressed file nearest the top is read."""
        for file in sorted(files, key=len):
            self._paths.setdefault(unpacked_name(Path(file).name).lower(), file)

    def only_fold(self) -> str | None:
        """The set that this folder leaves out, if it holds a single fold as other loaders lay it out."""
        in_parts = [row for row, names in TEST_RECORDINGS.items() if self._parts_of(names[0])]
        whole = [row for row, names in TEST_RECORDINGS.items() if f"{names[0]}.txt" in self._paths]
        if in_parts:
            left_out = [row for row in TEST_RECORDINGS if row not in in_parts]
        else:
            is_test = self.path.absolute().name == "test" or not self._at_top
            left_out = whole if is_test and self.path.is_dir() else []
        return left_out[0] if len(left_out) == 1 and len(whole) <= 1 else None

    def part(self, name: str, split: str) -> Recording:
        """The train or val part of a recording: its own file, unless the whole one lies at the top."""
        if f"{name}.txt" not in self._at_top and split in self._parts_of(name):
            return self.read(Path(self._paths[f"{name}_{split}.txt"]), name, is_part=True)
        return self.find(name).split_in_time(_TRAIN_SHARE)[SPLITS.index(split)]

    def _parts_of(self, name: str) -> list[str]:
        return [split for split in SPLITS if f"{name}_{split}.txt" in self._paths]

    def test_sets(self, rows: Iterable[str] = TEST_RECORDINGS) -> dict[str, list[Recording]]:
        return {row: [self.find(name) for name in TEST_RECORDINGS[row]] for row in rows}

    def find(self, name: str) -> Recording:
        if f"{name}.txt" not in self._paths:
            splits = sorted({split for other in _RELEASES for split in self._parts_of(other)})
            remedy = f". Read the parts that it has with --split={splits[0]}" if splits else ""
            raise InputError(f"{self.path} has no {name}.txt{remedy}")
        return self.read(Path(self._paths[f"{name}.txt"]), name)

    def read(self, path: Path, name: str, *, is_part: bool = False) -> Recording:
        release = None if is_part else _RELEASES.get(name)
        recording, self._pinned[name] = fixed_rate_recording(read_table(path, SCHEMA), name, DT, release)
        return recording

    def version(self) -> str:
        return version_of(VERSION, [name for name, pinned in self._pinned.items() if not pinned])

    def credits(self) -> tuple[str, ...]:
        return (CREDIT, FAST_ETH) if self._pinned.get("biwi_eth") else (CREDIT,)

    def unread_notes(self) -> tuple[str, ...]:
        """Names the folder's files that are no part of ETH/UCY."""
        # The recordings of other folds belong here, and so does L-CAS.
        folds = [f"{name}_{split}.txt" for name in _RELEASES for split in SPLITS if self.only_fold()]
        known = {self._paths.get(name) for name in (*CHECKSUMS, *folds, "lcas.ndjson", "lcas.csv")}
        others = [file for file in (*self._found, *self._found.others) if file not in known]
        return Found(self._found.root, (), others).notes if self.path.is_dir() else ()
