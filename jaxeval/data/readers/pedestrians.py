"""The six data sets of Radwan et al. (2018): ETH/UCY's five test sets, and L-CAS."""

import dataclasses
from pathlib import Path

from jaxeval.data.agent_types import AgentType
from jaxeval.data.readers import eth_ucy, lcas
from jaxeval.data.scenes import Source
from jaxeval.data.windows import windowed
from jaxeval.errors import InputError

PAPER_NAMES = (
    "In Radwan et al. (2018), eth is ETH-Univ, hotel ETH-Hotel, univ UCY-Uni, zara1 Zara01, zara2 Zara02 "
    "and lcas L-CAS. The average is over the five ETH/UCY rows."
)


def read(
    data: Path | None,
    *,
    windows: str = "complete",
    obs_len: int = 8,
    pred_len: int = 12,
    unit: str | None = None,
) -> Source:
    """Six rows, from a folder that holds the files or the subfolders eth_ucy and lcas."""
    if data is not None and not (isinstance(data, Path) and data.is_dir()):
        raise InputError("pedestrians needs a folder that holds ETH/UCY and L-CAS as --data")
    outdoors = eth_ucy.Files(data)
    rows = outdoors.test_sets()
    indoors, lcas_version, lcas_notes = lcas.read_recordings(data, only_named=True)
    notes = (PAPER_NAMES, *outdoors.credits(), lcas.CREDIT, *outdoors.unread().notes, *lcas_notes)
    if indoors[0].heading is not None:
        notes += (
            "Headings are directions of travel in every row; --dataset=lcas uses L-CAS's orientations.",
        )
    return windowed(
        {**rows, "lcas": [dataclasses.replace(recording, heading=None) for recording in indoors]},
        windows=windows,
        obs_len=obs_len,
        pred_len=pred_len,
        agent_type=AgentType.PEDESTRIAN,
        dataset="pedestrians",
        version=f"{outdoors.version()}; {lcas_version}",
        dt=eth_ucy.DT,
        unit=unit,
        average=tuple(rows),
        notes=notes,
    )
