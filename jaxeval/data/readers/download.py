"""Checked downloads into the user's cache."""

import contextlib
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from jaxeval.errors import InputError

_RETRIES = 3  # pooch waits 1, 2 and 3 seconds before them, and gives up on a silent server after 30


def cache_folder() -> Path:
    """The folder for downloaded data sets and for compiled code. `JAXEVAL_CACHE` moves it."""
    import platformdirs

    return Path(os.environ.get("JAXEVAL_CACHE") or platformdirs.user_cache_dir("jaxeval")).expanduser()


def fetch(dataset: str, base_url: str, checksums: Mapping[str, str], credit: str) -> Path:
    """The cache folder that holds these files, after downloading any that are missing or altered.

    `JAXEVAL_MIRROR` takes the place of `base_url`.
    """
    import pooch

    folder = cache_folder() / dataset
    base_url = (os.environ.get("JAXEVAL_MIRROR") or base_url).rstrip("/")
    missing = [
        name
        for name, checksum in checksums.items()
        if not (folder / name).is_file() or pooch.file_hash(str(folder / name)) != checksum
    ]
    if missing:
        print(f"Downloading {dataset} to {folder}. {credit}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    downloads = pooch.create(folder, f"{base_url}/", registry=dict(checksums), retry_if_failed=_RETRIES)
    for done, name in enumerate(missing):
        try:
            downloads.fetch(name)
        except (OSError, ValueError) as error:
            raise InputError(
                f"could not download {name} ({_cause(error)}): put {', '.join(missing[done:])} from "
                f"{base_url}/ into {folder}, or give their folder as --data"
            ) from error
        # pooch leaves a file to its owner alone. Whoever may read the folder should read the file too.
        with contextlib.suppress(OSError):  # buckets have no modes
            (folder / name).chmod(stat.S_IMODE(folder.stat().st_mode) & 0o644)
    return folder


def _cause(error: OSError | ValueError) -> str:
    import requests

    match error:
        case requests.HTTPError(response=requests.Response() as response):
            return f"the server answered {response.status_code} {response.reason}"
        case requests.Timeout():
            return "the server did not answer in time"
        case requests.exceptions.ChunkedEncodingError():
            return "the transfer was cut"
        case requests.RequestException():
            return type(error).__name__
        case PermissionError():
            return "the cache cannot be written, and JAXEVAL_CACHE moves it"
        case OSError():
            return error.strerror or str(error)
    return "its sha256 is wrong" if "SHA256" in str(error) else str(error)
