import contextlib
import errno
import os
import resource
import signal
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

import jaxeval
from jaxeval.files import check_writable, replacing


def write(path, text="new"):
    with replacing(path) as temporary:
        temporary.write_text(text)


@contextlib.contextmanager
def room_for(size):
    """A stand-in for a full disk: no file may grow past `size` bytes."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@contextlib.contextmanager
def without_privileges():
    before = os.geteuid()
    os.seteuid(before or 65534)
    try:
        yield
    finally:
        os.seteuid(before)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    write(path := tmp_path / "a", "old")
    path.chmod(mode)
    write(path)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    write(tmp_path / "a")
    (tmp_path / "b").touch()
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "b").stat().st_mode


def test_links_home_and_long_names_are_written(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    name = "a" * 250 + ".json"
    (tmp_path / "link").symlink_to(name)
    check_writable("~/link")
    write("~/link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / name).read_text() == "new"
    assert len(list(tmp_path.iterdir())) == 2
    with pytest.raises(jaxeval.InputError, match="too long"):
        check_writable(tmp_path / (name * 2))


def test_a_folder_that_cannot_be_written_is_found_by_trying():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o555)
        with without_privileges(), pytest.raises(jaxeval.InputError, match=r"a\.json: Permission denied"):
            check_writable(Path(folder, "a.json"))


@pytest.mark.parametrize(
    ("writer", "cause"),
    [
        (lambda path: path.write_bytes(bytes(10**5)), os.strerror(errno.EFBIG)),
        (lambda path: np.zeros(10**5).tofile(path), "the disk or the quota is full"),
    ],
)
def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path, writer, cause):
    write(path := tmp_path / "a.npy", "old")
    with pytest.raises(OSError) as failure, room_for(2**14), replacing(path) as temporary:
        writer(temporary)
    assert str(failure.value).startswith(f"cannot write {path}: {cause}")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_no_writer_writes_into_prepared_data(tmp_path, baselines):
    store = jaxeval.prepare("simulated", frames=60, out=tmp_path / "store").path
    (tmp_path / "link").symlink_to(store)
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    for path in (*before, store / "new.json", tmp_path / "link/new.json"):
        with pytest.raises(jaxeval.InputError, match="holds prepared data"):
            baselines["linear"].save(path)
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_another_programs_manifest_is_no_obstacle(tmp_path):
    write(tmp_path / "manifest.json", '{"name": "a web page"}')
    write(tmp_path / "a.json")
    assert (tmp_path / "a.json").read_text() == "new"
