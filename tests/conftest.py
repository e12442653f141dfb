import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# Most of the tests' time is spent compiling, so they ask for machine code that is quick to make. XLA's own
# passes still run. .ci/run repeats the kernels' tests with this set to 0, as users compile them.
if os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1":
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_parallel_codegen_split_count=1 "
        "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",  # JAX 0.12 ignores this one
    )
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the other workers' cores
gc.set_threshold(100_000, 50, 100)  # JAX's caches hold millions of objects, which a full collection walks

pytest_plugins = ["tests.av2.fixtures", "tests.comparison.fixtures"]


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings and of the official evaluators' values for them."""
    if not os.environ.get("JAXEVAL_DATA"):
        pytest.skip("needs real data: set JAXEVAL_DATA to its folder")
    return Path(os.environ["JAXEVAL_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def cache_of_the_tests(tmp_path_factory):
    """Keeps downloads and compiled code out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXEVAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def form():
    """A setting for each of whose values JAX keeps its traces apart."""
    import jax

    return jax.make_user_context("cpu")


@pytest.fixture(params=["cpu", "accelerator"])
def each_form(request, monkeypatch, form):
    """Runs the accelerators' form on the CPU too."""
    if request.param == "accelerator":
        monkeypatch.setattr("jax.lax.platform_dependent", lambda *args, default, **others: default(*args))
    with form(request.param):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("may_skip"):
        forbid_skip(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    forbid_skip(report)
    return report


def forbid_skip(report):
    """JAXEVAL_EXCUSES is a regular expression for the reasons that may still skip."""
    excuses = os.environ.get("JAXEVAL_EXCUSES")
    if (
        report.skipped
        and os.environ.get("JAXEVAL_NO_SKIPS")
        and not (excuses and re.search(excuses, str(report.longrepr)))
    ):
        report.outcome = "failed"
        report.longrepr = f"skipped, which JAXEVAL_NO_SKIPS forbids: {report.longrepr}"


@pytest.fixture
def run_python(tmp_path):
    """Runs `python ARGUMENTS` in the test's folder, where the checkout's modules can be imported."""

    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, "-W", "error::DeprecationWarning", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), **variables},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


def pytest_sessionfinish():
    gc.freeze()  # or each worker would spend seconds collecting JAX's caches, just before it exits
