"""Checked downloads into the user's cache."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from jaxeval.errors import InputError


def fetch(dataset: str, base_url: str, checksums: Mapping[str, str], credit: str) -> Path:
    """The cache folder that holds these files, after downloading any that are missing or altered.

    `JAXEVAL_CACHE` moves the cache, and `JAXEVAL_MIRROR` takes the place of `base_url`.
    """
    import pooch

    folder = Path(os.environ.get("JAXEVAL_CACHE") or pooch.os_cache("jaxeval")) / dataset
    base_url = (os.environ.get("JAXEVAL_MIRROR") or base_url).rstrip("/")
    missing = [
        name
        for name, checksum in checksums.items()
        if not (folder / name).is_file() or pooch.file_hash(str(folder / name)) != checksum
    ]
    if missing:
        print(f"Downloading {dataset} to {folder}. {credit}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    for done, name in enumerate(missing):
        try:
            pooch.retrieve(f"{base_url}/{name}", f"sha256:{checksums[name]}", name, folder)
        except (OSError, ValueError) as error:
            cause = "its sha256 is wrong" if "SHA256" in str(error) else type(error).__name__
            raise InputError(
                f"could not download {name} ({cause}): put {', '.join(missing[done:])} from {base_url}/ "
                f"into {folder}, or give their folder as --data"
            ) from error
    return folder
