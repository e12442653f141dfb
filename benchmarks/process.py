"""Runs a job in a process of its own, so that its start-up and its peak memory are its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import SelfTimed

COMMAND_LINE = "from jaxeval.cli.main import console; console()"
# From /proc, because getrusage would give the parent's peak where that is higher.
_PRINT_PEAK = """
import os
linux = os.path.exists("/proc/self/status")
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) if linux else "null")
"""


def run_cold(
    script: str, *arguments: object, own_clock: bool = False, cache: Path | None = None
) -> SelfTimed:
    """The whole process timed; or, with `own_clock`, the JSON `[value, seconds]` that it prints last.

    It finds no compiled code, unless earlier runs were given the same `cache` folder.
    """
    command = [sys.executable, "-c", script + _PRINT_PEAK, *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if not re.match("JAX_.*CACHE", name)}
    with tempfile.TemporaryDirectory() as empty:
        environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), "JAXEVAL_CACHE": str(cache or empty)}
        start = time.perf_counter()
        *printed, peak = subprocess.check_output(command, env=environment, text=True).splitlines()
        value, seconds = json.loads(printed[-1]) if own_clock else (None, time.perf_counter() - start)
    return SelfTimed(value, seconds, json.loads(peak))
