"""Prints what each metric, loss and tally compiles to on an H100, beside plain JAX. It needs no GPU.

python -m benchmarks.accelerator --only='av2|kde' --hlo=programs
"""

import re
from pathlib import Path

from absl import flags

from benchmarks.accelerator.h100 import Compiled, compile_for_h100
from benchmarks.accelerator.programs import programs
from jaxeval.cli.script import run_script
from jaxeval.errors import InputError

_ONLY = flags.DEFINE_string(
    "only", "", "Compile only the programs whose name matches this regular expression."
)
_PLAIN = flags.DEFINE_bool("plain", True, "Also compile plain JAX, where there is a peer.")
_HLO = flags.DEFINE_string("hlo", None, "Write each optimised program to this folder.")

_HEADINGS = ("kernels", "launches", "host stops", "temporaries / input")


def main() -> None:
    chosen = [program for program in programs() if re.search(_ONLY.value, program.name)]
    if not chosen:
        raise InputError(f"no program's name matches --only={_ONLY.value}")
    width = max(len(program.name) for program in chosen)
    print(_line("", width, _HEADINGS))
    for program in chosen:
        ours = compile_for_h100(program.ours, program.arguments)
        cells = _cells(ours)
        if program.plain and _PLAIN.value:
            plain = _cells(compile_for_h100(program.plain, program.arguments))
            cells = tuple(f"{own} ({peer})" for own, peer in zip(cells, plain, strict=True))
        print(_line(program.name, width, cells), flush=True)
        if _HLO.value:
            Path(_HLO.value).mkdir(parents=True, exist_ok=True)
            Path(_HLO.value, re.sub(r"\W+", "_", program.name) + ".hlo").write_text(ours.text)
    print("\nPlain JAX is in brackets. Nothing was run, so there are no timings.")


def _cells(compiled: Compiled) -> tuple[str, ...]:
    share = compiled.temporary_bytes / compiled.input_bytes
    return str(compiled.kernels), str(compiled.launches), str(compiled.host_stops), f"{share:.2f}"


def _line(name: str, width: int, cells: tuple[str, ...]) -> str:
    return name.ljust(width) + "".join(cell.rjust(12) for cell in cells[:-1]) + cells[-1].rjust(22)


if __name__ == "__main__":
    run_script(main)
