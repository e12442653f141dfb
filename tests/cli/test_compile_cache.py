import concurrent.futures
import json
import os
import stat
import sys

import jax
import numpy as np
import pytest

from jaxeval.cli import compile_cache
from jaxeval.cli.compile_cache import CompiledFiles, keep_compiled_code
from jaxeval.cli.main import main

KIB = 1024
# The inner jit puts the gain and the weights into the program itself, where they could go stale.
MODEL = """
import jax, jax.numpy as jnp, numpy as np

def make(path):
    weights = np.load(path)
    shift = jax.jit(lambda position: position + {gain} * weights.sum(axis=0))
    return lambda observed, steps, key: jnp.repeat(shift(observed.position[:, :, -1:]), steps, axis=2)
"""
COUNTING = """
import jax
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
from jaxeval.cli.main import console
console()
print(events.count("cache_hits"), events.count("compile_requests_use_cache"))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("JAX_") and "CACHE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("JAXEVAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / f"compiled-{os.getuid()}"


@pytest.fixture
def changes(monkeypatch):
    """The settings that `keep_compiled_code` would change, given those that the user has."""
    monkeypatch.setattr(jax._src.compilation_cache, "get_file_cache", lambda path: ("JAX's own", path))

    def attempt(lacking=None, **users):
        changed, settings = {}, jax.config.values | {"jax_compilation_cache_dir": None} | users
        settings.pop(lacking, None)
        with monkeypatch.context() as patch:
            patch.setattr(
                compile_cache.jax,
                "config",
                type("Config", (), {"values": settings, "update": changed.__setitem__}),
            )
            keep_compiled_code()
        return changed

    return attempt


def test_a_command_run_again_compiles_nothing_and_is_never_stale(run_python, tmp_path, cache):
    def run(gain, weight):
        (tmp_path / "model.py").write_text(MODEL.format(gain=gain))
        weights = np.zeros((3000, 2), np.float32)
        weights[1500, 0] = weight  # a printed constant would leave this one out
        np.save(tmp_path / "weights.npy", weights)
        flags = ["--data=still.csv", "--dataset=tracks", "--dt=0.4", "--predictor=model.py:make:weights.npy"]
        done = run_python("-B", "-c", COUNTING, "benchmark", *flags, "--json=out.json")
        assert (done.returncode, done.stderr) == (0, "")
        hits, requests = map(int, done.stdout.splitlines()[-1].split())
        results = json.loads((tmp_path / "out.json").read_text())["results"]
        return results["all"]["metrics"]["ADE"], requests - hits

    (tmp_path / "still.csv").write_text("frame,id,x,y\n" + "".join(f"{t},1,2,3\n" for t in range(20)))
    error, compiled = run(1, 1)
    assert error == 1 and compiled > 0
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in cache.iterdir()} == {0o600}
    assert run(1, 1) == (1, 0)
    assert run(2, 1)[0] == 2
    assert run(2, 3)[0] == 6
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert run(1, 1) == (1, compiled)


def test_main_leaves_the_callers_jax_alone(cache):
    before = dict(jax.config.values), jax._src.compilation_cache.get_file_cache
    main(["benchmark", "--dataset=simulated"])
    assert (dict(jax.config.values), jax._src.compilation_cache.get_file_cache) == before
    assert not cache.exists()


def test_the_users_own_settings_hold(changes, cache, monkeypatch):
    assert changes(jax_compilation_cache_dir="theirs") == changes(jax_enable_compilation_cache=False) == {}
    assert not cache.exists()
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "3")
    changed = changes(jax_compilation_cache_max_size=0)
    assert changed["jax_compilation_cache_dir"] == str(cache)
    assert "jax_persistent_cache_min_compile_time_secs" not in changed
    store = jax._src.compilation_cache.get_file_cache
    store(str(cache))[0].put("key", b"code")
    assert not any(cache.iterdir())
    assert store("set by a predictor") == ("JAX's own", "set by a predictor")


def test_a_jax_that_lacks_or_changes_what_is_hooked_is_left_alone(changes, cache, monkeypatch):
    known = jax._src.compilation_cache.get_file_cache
    read = ["jax_enable_compilation_cache", "jax_compilation_cache_max_size"]
    for setting in [*read, "jax_compilation_cache_dir", *compile_cache._DEFAULTS]:
        assert changes(lacking=setting) == {}
    for changed in (lambda path, backend: None, lambda: None, lambda folder: None, None):
        monkeypatch.setattr(jax._src.compilation_cache, "get_file_cache", changed)
        assert changes() == {}
        assert jax._src.compilation_cache.get_file_cache is changed
    monkeypatch.delattr(jax._src.compilation_cache, "get_file_cache")
    assert changes() == {}
    monkeypatch.setattr(jax._src.compilation_cache, "get_file_cache", known, raising=False)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "jax._src.compilation_cache", None)
        assert changes() == {}
    assert not cache.exists()
    assert changes()


def test_a_jax_that_expects_another_kind_of_store_only_compiles_again(run_python, tmp_path, cache):
    (tmp_path / "walk.csv").write_text("frame,id,x,y\n" + "".join(f"{t},1,{t},3\n" for t in range(20)))
    changed = "from jax._src import compilation_cache as c\n"
    changed += f"c._get_cache = lambda backend: c.get_file_cache({str(cache)!r})\n"  # with no path beside it
    flags = ["--data=walk.csv", "--dataset=tracks", "--dt=0.4", "--json=out.json"]
    done = run_python("-c", changed + COUNTING, "benchmark", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    hits, requests = map(int, done.stdout.splitlines()[-1].split())
    assert hits == 0 < requests and not any(cache.iterdir())
    assert json.loads((tmp_path / "out.json").read_text())["results"]["all"]["metrics"]["ADE"] < 1e-5


def test_a_folder_that_is_not_private_or_cannot_be_made_is_not_used(changes, cache, monkeypatch):
    cache.parent.write_text("a file")
    assert changes() == {}
    cache.parent.unlink()
    assert changes()
    cache.chmod(0o777)
    assert changes() == {}
    monkeypatch.setattr(compile_cache, "_USER", os.getuid() + 1)
    assert changes() == {}


def test_a_file_that_is_damaged_or_not_private_is_missing_until_it_is_written_again(tmp_path):
    files = CompiledFiles(tmp_path, 1024 * KIB, "machine")
    files.put("other", b"other code")
    (other,) = tmp_path.iterdir()
    files.put("key", b"code")
    (file,) = set(tmp_path.iterdir()) - {other}
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in (b"", whole[:-1], whole + b"\0", other.read_bytes(), *flipped):
        file.write_bytes(damaged)
        assert files.get("key") is None
        files.put("key", b"code")
        assert files.get("key") == b"code"
    file.chmod(0o666)
    assert files.get("key") is None


def test_a_read_only_cache_is_read(tmp_path, monkeypatch):
    def refuse(*arguments, **options):  # as the system would: modes do not bind root
        raise PermissionError

    files = CompiledFiles(tmp_path, 1024 * KIB, "machine")
    files.put("key", b"code")
    with monkeypatch.context() as patch:
        for name in ("utime", "unlink", "open"):
            patch.setattr(os, name, refuse)
        files.put("new", b"more code")
        assert (files.get("key"), files.get("new")) == (b"code", None)


def test_unlike_machines_share_the_folder_and_no_code(tmp_path, monkeypatch):
    here = compile_cache.machine()
    assert here == compile_cache.machine()
    monkeypatch.setattr(jax, "__version__", "0.0.1")
    stores = [
        CompiledFiles(tmp_path, 1024 * KIB, name) for name in (here, compile_cache.machine(), here + " amx")
    ]
    for number, files in enumerate(stores):
        assert files.get("key") is None
        files.put("key", bytes([number]))
    assert [files.get("key") for files in stores] == [b"\0", b"\1", b"\2"]


def test_the_code_that_was_used_last_stays_within_the_bound(tmp_path):
    files, notes = CompiledFiles(tmp_path, 350 * KIB, "machine"), tmp_path / "notes.txt"
    notes.write_text("not the cache's")
    for key in "abc":
        files.put(key, bytes(100 * KIB))
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    assert files.get("a") and files.get("c")
    files.put("d", bytes(100 * KIB))
    files.put("too large", bytes(350 * KIB))
    assert [key for key in (*"abcd", "too large") if files.get(key)] == ["a", "c", "d"]
    for number in range(30):
        files.put(str(number), b"small")
    assert len(list(tmp_path.iterdir())) == 6 and notes.exists()


def test_runs_at_the_same_time_read_whole_entries_or_none(tmp_path):
    def run(seed):
        files, hits = CompiledFiles(tmp_path, 700 * KIB, "machine"), 0
        for key in np.random.default_rng(seed).choice(list("abcd"), 200):
            code = key.encode() * 200 * KIB
            found = files.get(key)
            assert found in (None, code)
            hits += found is not None
            files.put(key, code)
        return hits

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert all(pool.map(run, range(3)))
