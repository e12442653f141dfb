"""Straight walkers under the names of ETH/UCY's recordings."""

from jaxeval.data.readers.eth_ucy import CHECKSUMS, TEST_RECORDINGS

ROWS = tuple(TEST_RECORDINGS)


def write_recordings(folder):
    folder.mkdir(exist_ok=True)
    for place, name in enumerate(CHECKSUMS):
        rows = ((frame, agent) for frame in range(120 + place) for agent in (1, 2))
        (folder / name).write_text("".join(f"{10 * t}\t{agent}\t{0.5 * t}\t{agent}\n" for t, agent in rows))
    return folder
