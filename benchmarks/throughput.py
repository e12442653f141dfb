"""The kernel's throughput on whatever device is there, beside its peers.

python -m benchmarks.throughput --shapes=20x12,6x60 --megabytes=256
"""

import json
import re

import jax
from absl import flags

from benchmarks.cases.kernel import HEADLINE_SHAPES, minima_case
from benchmarks.harness import OURS, read_limit, run_case
from jaxeval.cli.script import run_script
from jaxeval.errors import InputError
from jaxeval.files import check_writable, replacing
from jaxeval.results.report import text_table

_SHAPES = flags.DEFINE_list("shapes", [f"{k}x{t}" for k, t in HEADLINE_SHAPES], "Modes by steps.")
_MEGABYTES = flags.DEFINE_float("megabytes", 128, "Size of the predictions. Use 1000 or more on a GPU.", 0)
_COMPILED = flags.DEFINE_bool(
    "compiled_peers", False, "Add torch.compile and Numba where they are installed."
)
_JSON = flags.DEFINE_string("json", None, "Write the results to this file.")


def main() -> None:
    if not all(re.fullmatch(r"[1-9]\d*x[1-9]\d*", shape) for shape in _SHAPES.value):
        raise InputError(f"--shapes takes modes by steps, such as 6x60, not {','.join(_SHAPES.value)}")
    if _JSON.value:
        check_writable(_JSON.value)
    device, limit, rows = jax.devices()[0].device_kind, read_limit(), []
    print(f"Masked minADE and minFDE on {device}, JAX {jax.__version__}; read limit {limit / 1e9:.1f} GB/s")
    for shape in _SHAPES.value:
        modes, steps = map(int, shape.split("x"))
        agents = max(1, int(_MEGABYTES.value * 1e6) // (8 * modes * steps))
        row = run_case(minima_case("validation", agents, modes, steps, compiled=_COMPILED.value))
        rows.append(row | {"agents": agents})
        cells = [[f"K={modes} T={steps}", "agents/s", "GB/s", "of the read limit", f"time over {OURS}'s"]]
        for name, seconds in row["seconds"].items():
            rate, ratio = row["input_bytes"] / seconds, seconds / row["seconds"][OURS]
            cells.append(
                [
                    name,
                    f"{agents / seconds:,.0f}",
                    f"{rate / 1e9:.1f}",
                    f"{rate / limit:.0%}",
                    f"{ratio:.1f}x",
                ]
            )
        print(f"\n{text_table(cells)}\ncompile time, not included: {row['compile_s']:.2f} s", flush=True)
    if _JSON.value:
        with replacing(_JSON.value) as path:
            path.write_text(
                json.dumps({"device": device, "read_limit_bytes_s": limit, "rows": rows}, indent=1)
            )


if __name__ == "__main__":
    run_script(main)
