"""The six data sets of Radwan et al. (2018): ETH/UCY's five test sets, and L-CAS."""

import dataclasses
from pathlib import Path
from typing import Unpack

from jaxeval.data.readers import eth_ucy, lcas
from jaxeval.data.scenes import Source
from jaxeval.data.windows import WindowOptions, windowed_pedestrians
from jaxeval.errors import InputError

PAPER_NAMES = (
    "In Radwan et al. (2018), eth is ETH-Univ, hotel ETH-Hotel, univ UCY-Uni, zara1 Zara01, zara2 Zara02 "
    "and lcas L-CAS. The average is over the five ETH/UCY rows."
)


def read(data: Path | None, *, unit: str | None = None, **window_options: Unpack[WindowOptions]) -> Source:
    """Six rows, from a folder that holds the files or the subfolders eth_ucy and lcas."""
    if data is not None and not (isinstance(data, Path) and data.is_dir()):
        raise InputError("pedestrians needs a folder that holds ETH/UCY and L-CAS as --data")
    outdoors = eth_ucy.Files(data)
    rows = outdoors.test_sets()
    indoors, lcas_version, lcas_notes = lcas.read_recordings(data, any_name=False)
    notes = (PAPER_NAMES, *outdoors.credits(), lcas.CREDIT, *outdoors.unread_notes(), *lcas_notes)
    if indoors[0].heading is not None:
        notes += (
            "Headings are directions of travel in every row; --dataset=lcas uses L-CAS's orientations.",
        )
    return windowed_pedestrians(
        {**rows, "lcas": [dataclasses.replace(recording, heading=None) for recording in indoors]},
        dataset="pedestrians",
        version=f"{outdoors.version()}; {lcas_version}",
        dt=eth_ucy.DT,
        unit=unit,
        average=tuple(rows),
        notes=notes,
        **window_options,
    )
