"""Keeps a command's compiled code for its next run, in JAX's persistent compilation cache.

JAX names each entry after its whole program, constants included, so no entry can be stale. Only the files
are handled here: JAX's own have no checksum, are never mended, and are open to whoever can reach them.
"""

import contextlib
import inspect
import os
import platform
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import xxhash

from jaxeval.data.readers.download import cache_folder

MAX_BYTES = 2**28
_LEAST_BYTES = 2**16  # what a file counts as, which also bounds their number
_SUFFIX = ".compiled"
_CHECKSUM_BYTES = 16
_USER = os.getuid() if os.name == "posix" else None
_FOLDER = "jax_compilation_cache_dir"
_ENABLED = "jax_enable_compilation_cache"
_MAX_SIZE = "jax_compilation_cache_max_size"
# Unless the user has set them: keep quick compiles too, and let XLA put no files of its own in the folder.
_DEFAULTS = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_persistent_cache_enable_xla_caches": "none",
}


class CompiledFiles:
    """JAX's store of entries. A file that is damaged, half written or another user's counts as missing."""

    def __init__(self, folder: Path, max_bytes: int, machine: str) -> None:
        self._path, self._max_bytes, self._machine = folder, max_bytes, machine  # JAX reads `_path`

    def get(self, key: str) -> bytes | None:
        path = self._file(key)
        with contextlib.suppress(OSError), path.open("rb") as file:
            if _is_private(os.fstat(file.fileno())):
                checksum, value = file.read(_CHECKSUM_BYTES), file.read(self._max_bytes)
                if checksum == _checksum(path, value):
                    with contextlib.suppress(OSError):
                        os.utime(path)
                    return value
        return None

    def put(self, key: str, value: bytes) -> None:
        path, size = self._file(key), max(_CHECKSUM_BYTES + len(value), _LEAST_BYTES)
        if size > self._max_bytes:
            return
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            self._shrink_to(self._max_bytes - size)
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(_checksum(path, value) + value)

    def _file(self, key: str) -> Path:
        return self._path / (xxhash.xxh3_128_hexdigest(f"{self._machine} {key}".encode()) + _SUFFIX)

    def _shrink_to(self, room: int) -> None:
        """Keeps the files that were used last."""
        files = {}
        for path in self._path.glob("*" + _SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another run has removed it
                files[path] = path.stat()
        for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
            room -= max(files[path].st_size, _LEAST_BYTES)
            if room < 0:
                path.unlink(missing_ok=True)


def keep_compiled_code() -> None:
    """Changes JAX's settings for the whole process, unless the user has chosen a cache or turned it off."""
    settings, users_own = jax.config.values, _store_maker()
    if users_own is None or not settings.keys() >= {_FOLDER, _ENABLED, _MAX_SIZE, *_DEFAULTS}:
        return  # this JAX differs from the ones that are known, so the command compiles as usual
    if settings[_FOLDER] is not None or not settings[_ENABLED]:
        return
    try:
        folder = cache_folder().absolute() / ("compiled" if _USER is None else f"compiled-{_USER}")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            return
    except OSError:
        return
    max_bytes = settings[_MAX_SIZE]
    files = CompiledFiles(folder, MAX_BYTES if max_bytes < 0 else max_bytes, machine())

    def store(path: str) -> object:
        return (files, path) if path == str(folder) else users_own(path)  # a predictor's module may set one

    vars(jax._src.compilation_cache)["get_file_cache"] = store
    jax.config.update(_FOLDER, str(folder))
    for name, value in _DEFAULTS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _store_maker() -> Callable[[str], object] | None:
    """JAX's private function that opens its store, if it is still as known. There is no public way."""
    try:
        from jax._src.compilation_cache import get_file_cache

        return get_file_cache if list(inspect.signature(get_file_cache).parameters) == ["path"] else None
    except (ImportError, TypeError, ValueError):
        return None


def machine() -> str:
    """What compiled code depends on, beyond its program and what JAX adds to that."""
    processor = platform.node()  # where its features are not listed, no other host shares the code
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as lines:
        processor = next((line for line in lines if line.startswith(("flags", "Features"))), processor)
    return f"{jax.__version__} {platform.system()} {platform.machine()} {processor}"


def _checksum(path: Path, value: bytes) -> bytes:
    """It covers the name too, so that one entry cannot pass for another."""
    return xxhash.xxh3_128_digest(path.name.encode() + value)


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write compiled code can run any code as this user."""
    return _USER is None or (status.st_uid == _USER and not status.st_mode & 0o077)
