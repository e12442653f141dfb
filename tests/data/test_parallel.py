"""Processes give the store that one core gives, wherever `prepare` is called from."""

import os

import pytest

from benchmarks.argoverse.files import generate
from benchmarks.argoverse.maps import add_maps
from benchmarks.waymo import maps
from jaxeval.data import parallel

# It has no __main__ guard, starts JAX first, and makes even small inputs worth a pool.
SCRIPT = """
import multiprocessing, os, pathlib, sys, warnings
import jax, jaxeval
from jaxeval.av2 import scenes
from jaxeval.data import parallel
from jaxeval.waymo.files import reader

print("started")
jax.numpy.ones(2).block_until_ready()
scenes._FILES_PER_CHUNK = reader.CHUNK_SCENARIOS = 1

def stores():
    both = [jaxeval.prepare(name, path, maps=True) for name, path in (("av2", "val"), ("waymo", "waymo"))]
    return [[file.read_bytes() for file in sorted(data.path.rglob("*.*"))] for data in both]

alone = stores()
assert "joblib" not in sys.modules
parallel._WORTH_PROCESSES_S = 0
assert stores() == alone
multiprocessing.current_process().daemon = True
assert stores() == alone
assert set(parallel.in_processes(lambda _: os.getpid(), range(9))) == {os.getpid()}
multiprocessing.current_process().daemon = False
max(pathlib.Path("val").glob("*/*.json")).write_text("{")
try:
    stores()
except jaxeval.InputError as error:
    print(error)
assert not multiprocessing.active_children()
"""


def test_a_plain_script_gets_the_same_store_and_one_line_for_an_error(tmp_path, run_python):
    add_maps(generate(tmp_path, 7)[0])
    maps.generate(tmp_path / "waymo", 5)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_python("script.py")
    assert (done.returncode, done.stderr) == (0, "")
    started, error = done.stdout.splitlines()
    assert started == "started" and error.startswith(
        f"the map of scenario {max(os.listdir(tmp_path / 'val'))}"
    )


@pytest.mark.may_skip
def test_other_processes_work_in_order_and_only_a_little_ahead(monkeypatch):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr(parallel, "_WORTH_PROCESSES_S", 0)
    tasks = iter(range(1000))
    results = parallel.in_processes(lambda task: (task, os.getpid()), tasks)
    numbers, processes = zip(*(next(results) for _ in range(10)), strict=True)
    results.close()
    assert numbers == tuple(range(10)) and os.getpid() not in processes[2:] and next(tasks) < 30
