"""The nuScenes prediction challenge's scenes, from its tables or from exported ground truth."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxeval.data.agent_types import AgentType
from jaxeval.data.scenarios import Window, to_scenes
from jaxeval.data.scenes import Info, Scenes, Source
from jaxeval.data.store.drivable import DISTRICT, shared_districts
from jaxeval.errors import InputError
from jaxeval.nuscenes import ground_truth, splits, windows
from jaxeval.nuscenes.ground_truth import CREDIT, DT, PRED_LEN, VERSION
from jaxeval.nuscenes.maps import read_district
from jaxeval.nuscenes.tables import Drive, read_drives, read_locations
from jaxeval.nuscenes.windows import OBS_LEN, PRESENT

_WINDOW = Window(PRESENT, OBS_LEN, PRED_LEN)


def read(data: Path | None, *, split: str | None = None, maps: bool = False) -> Source:
    """Reads the challenge's scenes. `jaxeval.prepare("nuscenes", ...)` calls it with its options.

    There is one scene for each sample in which the challenge lists an agent, centred on the first such agent.

    Args:
        data: The folder that holds `maps` and `v1.0-trainval` or `v1.0-mini`. Or ground truth exported from
            the devkit, as a file or as a folder's `ground_truth.json`.
        split: mini_train, mini_val, train, train_val or val. The default is val, or mini_val if there are
            only the mini tables.
        maps: Read the drivable area of each district too, for the off-road rate.
    """
    if data is None:
        raise InputError(
            f"nuscenes needs data: the folder that holds maps and {splits.FULL} or {splits.MINI}"
        )
    data = Path(data)
    if split is None and (data.is_file() or (data / ground_truth.FILE_NAME).is_file()):
        if maps:
            raise InputError(
                f"{data} is exported ground truth, which has no maps: give the folder that holds maps and "
                f"{splits.FULL} or {splits.MINI}, and name the split"
            )
        return ground_truth.read(data)
    folder, split = splits.choose(data, split)
    listed = splits.listed_agents(folder.parent, split)
    info = Info(
        dataset="nuscenes",
        version=VERSION,
        protocol="nuscenes",
        windows="nuscenes",
        obs_len=OBS_LEN,
        pred_len=PRED_LEN,
        dt=DT,
        slices={"agent_type": tuple(kind.name.lower() for kind in AgentType)},
        options={"split": split},
        notes=(CREDIT,),
    )
    samples = {name.partition("_")[2] for names in listed.values() for name in names}
    districts = read_locations(folder, listed) if maps else []
    edges = [read_district(folder.parent, location) for location in districts]
    chunks = (_scenes_of(drive, listed[drive.name], districts) for drive in read_drives(folder, list(listed)))
    return Source(info, chunks, len(samples), shared_districts(edges) if edges else {})


def _scenes_of(drive: Drive, names: Sequence[str], districts: Sequence[str]) -> Scenes:
    tracks = windows.cut(drive, names)
    origin = tracks.position[np.cumsum(tracks.agent_count) - tracks.agent_count, PRESENT]
    extras = {"agent_type": tracks.agent_type}
    if districts:
        extras[DISTRICT] = np.full(len(tracks.agent_id), districts.index(drive.location), np.int16)
    scenes = to_scenes(tracks, _WINDOW, origin, extras=extras)
    # A sample's token names its scene in full. Frame 0 lets one .npz file serve both forms of the data.
    return dataclasses.replace(scenes, frame=np.zeros_like(scenes.frame))
