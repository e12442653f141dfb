"""ETH/UCY in four columns (frame, id, x, y), with its leave-one-out splits."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxeval.data.download import fetch
from jaxeval.data.recording import Recording
from jaxeval.data.scenes import Source
from jaxeval.data.windows import windowed
from jaxeval.errors import InputError

DT = 0.4
SPLITS = ("train", "val", "test")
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
_TRAIN_SHARE = 0.8


def read(
    data: Path | None,
    *,
    windows: str = "complete",
    obs_len: int = 8,
    pred_len: int = 12,
    split: str = "test",
    test_scene: str | None = None,
) -> Source:
    """The five test sets, or one split of the fold that leaves `test_scene` out."""
    if split not in SPLITS:
        raise InputError(f"unknown split {split!r}: choose from {', '.join(SPLITS)}")
    if test_scene not in TEST_RECORDINGS and (test_scene is not None or split != "test"):
        raise InputError(f"test_scene must be one of {', '.join(TEST_RECORDINGS)}, not {test_scene}")
    data = data or fetch("eth_ucy", _URL, CHECKSUMS, CREDIT)
    if data.is_file():
        if test_scene is not None:
            raise InputError(f"{data} is one recording, and a fold needs the folder of all eight")
        rows = {"all": [read_recording(data)]}
    elif test_scene is None or split == "test":
        rows = test_sets(data, [test_scene] if test_scene else TEST_RECORDINGS)
    else:
        others = [Path(file).stem for file in CHECKSUMS if Path(file).stem not in TEST_RECORDINGS[test_scene]]
        parts = [_find(data, name).split_in_time(_TRAIN_SHARE) for name in others]
        rows = {"all": [part[SPLITS.index(split)] for part in parts]}
    return windowed(
        rows,
        windows=windows,
        obs_len=obs_len,
        pred_len=pred_len,
        dataset="eth_ucy",
        version=VERSION,
        dt=DT,
        average=tuple(rows) if len(rows) > 1 else (),
        options={"split": split, "test_scene": test_scene},
        notes=(CREDIT, FAST_ETH),
    )


def test_sets(folder: Path, rows: Iterable[str] = TEST_RECORDINGS) -> dict[str, list[Recording]]:
    return {row: [_find(folder, name) for name in TEST_RECORDINGS[row]] for row in rows}


def _find(folder: Path, name: str) -> Recording:
    for path in (folder / f"{name}.txt", folder / "eth_ucy" / f"{name}.txt"):
        if path.is_file():
            return read_recording(path)
    raise InputError(f"{folder} has no {name}.txt")


def read_recording(path: Path) -> Recording:
    with warnings.catch_warnings(action="ignore"):
        table = np.loadtxt(path, ndmin=2)
    return Recording.from_rows(
        path.stem,
        table[:, 0],
        table[:, 1].astype(np.int64),
        table[:, 2:],
        where=lambda i: f"{path}, row {i + 1}",
    )
