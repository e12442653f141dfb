"""Times every metric, protocol, loss, reader and command beside its peers.

python -m benchmarks.suite --areas=kernel,protocols --json=speed.json --chart=speed.png
"""

import importlib
import json
import os
import pkgutil
import platform
import re
import tempfile
from pathlib import Path
from typing import Any

import jax
from absl import flags

import benchmarks.cases
from benchmarks.harness import OURS, SIZES, Settings, read_limit, run_case
from jaxeval.cli.script import run_script
from jaxeval.errors import InputError, require
from jaxeval.files import check_writable, replacing
from jaxeval.results.report import json_ready, text_table

AREAS = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.cases.__path__)
    if not module.name.startswith("_")
]

_AREAS = flags.DEFINE_list("areas", AREAS, "Which modules of benchmarks/cases to run.")
_SIZES = flags.DEFINE_list(
    "sizes", list(SIZES), "32 scenes, a real validation set's size, and ten times that."
)
_ONLY = flags.DEFINE_string("only", "", "Run only the rows whose name matches this regular expression.")
_DATA = flags.DEFINE_string("data", os.environ.get("JAXEVAL_DATA"), "The folder of real data.")
_SCRATCH = flags.DEFINE_string("scratch", None, "Keep generated inputs here, for the next run to reuse.")
_WAYMO = flags.DEFINE_string("waymo_python", None, "A Python that has the official Waymo op.")
_COMPILED = flags.DEFINE_bool(
    "compiled_peers", True, "Include torch.compile and Numba where they are installed."
)
_JSON = flags.DEFINE_string("json", None, "Write every row to this file.")
_CHART = flags.DEFINE_string("chart", None, "Draw each row's speed-up over its fastest peer in this image.")


def main() -> None:
    for name, given, known in (("areas", _AREAS.value, AREAS), ("sizes", _SIZES.value, SIZES)):
        if not set(given) <= set(known):
            raise InputError(f"--{name} takes {', '.join(known)}")
    for path in filter(None, (_JSON.value, _CHART.value)):
        check_writable(path)
    machine = {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "jax": jax.__version__,
        "python": platform.python_version(),
        "read_limit_gb_s": round(read_limit() / 1e9, 1),
    }
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(_SCRATCH.value or temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        data, waymo = (Path(flag.value).absolute() if flag.value else None for flag in (_DATA, _WAYMO))
        settings = Settings(tuple(_SIZES.value), scratch, data, waymo, _COMPILED.value)
        for area in _AREAS.value:
            for case in importlib.import_module(f"benchmarks.cases.{area}").cases(settings):
                if re.search(_ONLY.value, case.name):
                    rows.append({"area": area, **run_case(case)})
                    print(_line(rows[-1]), flush=True)
    short = sorted(
        (row for row in rows if row["gap"] is not None and row["gap"] < 1), key=lambda row: row["gap"]
    )
    if short:
        cells = [[_label(row), f"{row['gap']:.0%}"] for row in short]
        print("\n" + text_table([["short of a target, worst first", "reached"], *cells]))
    if _JSON.value:
        with replacing(_JSON.value) as temporary_file:
            temporary_file.write_text(json.dumps(json_ready({"machine": machine, "rows": rows}), indent=1))
    if _CHART.value:
        _draw([row for row in rows if row["speed_up"]], _CHART.value)


def _label(row: dict[str, Any]) -> str:
    return f"{row['name']} [{row['size']}, {row['interface']}]"


def _line(row: dict[str, Any]) -> str:
    parts = [f"{row['seconds'][OURS] * 1e3:.3f} ms"]
    for peer, ratio in row["speed_up"].items():
        parts.append(
            f"{ratio:.2f}x {peer}" + (f" (target {row['targets'][peer]:g})" if peer in row["targets"] else "")
        )
    if row["share_of_read_limit"]:
        parts.append(f"{row['share_of_read_limit']:.0%} of the read limit")
    if row["compile_s"] is not None:
        parts.append(f"compile {row['compile_s']:.2f} s")
    if row["peak_bytes"] is not None:
        parts.append(f"peak {row['peak_bytes'] / 1e6:.0f} MB")
    return f"{_label(row)}: {', '.join(parts)}"


def _draw(rows: list[dict[str, Any]], path: str) -> None:
    figure = require("matplotlib.figure", extra="plot").Figure(
        figsize=(11, 1 + 0.2 * len(rows)), layout="constrained"
    )
    axes = figure.subplots()
    fastest = [min(row["speed_up"].items(), key=lambda peer: peer[1]) for row in rows]
    colours = ["tab:red" if row["gap"] is not None and row["gap"] < 1 else "tab:blue" for row in rows]
    bars = axes.barh(range(len(rows)), [ratio for _, ratio in fastest], color=colours, log=True)
    axes.bar_label(bars, [f" {ratio:.1f}x {peer}" for peer, ratio in fastest], fontsize=7)
    axes.set_yticks(range(len(rows)), [_label(row) for row in rows], fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlabel="speed-up over the fastest peer (red: short of a target)", ylim=(len(rows), -1), xmargin=0.3
    )
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=120)


if __name__ == "__main__":
    run_script(main)
