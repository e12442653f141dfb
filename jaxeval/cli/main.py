"""Picks the command and parses its flags. JAX loads only after that, so `--help` answers at once."""

import gc
import importlib
import io
import sys

from absl import flags

from jaxeval.cli.script import exit_on_sigterm, one_line_errors, refuse_arguments
from jaxeval.cli.usage import command_help
from jaxeval.errors import InputError
from jaxeval.version import __version__

# Each is a module with `define(flags)` and `run(flags)`.
COMMANDS = {
    "benchmark": "Run a predictor on a data set and print its results.",
    "score": "Score a file of predictions.",
    "compare": "Compare models on the same data, with intervals and paired tests.",
    "prepare": "Turn raw files into padded arrays in a folder.",
    "check": "Check a submission against a split, with no ground truth.",
}
_NEED_JAX = ("benchmark", "score", "compare")
_HELP = {"--help", "-help", "-h", "help", "--helpshort", "--helpfull"}


def console() -> None:
    """The entry point of a process of its own."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_on_sigterm()
    main(sys.argv[1:], own_process=True)
    gc.freeze()  # or the exit spends a tenth of a short job searching JAX's objects for garbage


def main(arguments: list[str], *, own_process: bool = False) -> None:
    """Runs a command. It changes JAX's settings only if the process is the command's own."""
    with one_line_errors():
        if not arguments or arguments[0] in _HELP:
            print(_overview())
        elif arguments[0] == "--version":
            print(f"jaxeval {__version__}")
        elif arguments[0] not in COMMANDS:
            raise InputError(f"unknown command {arguments[0]!r}: start with one of {', '.join(COMMANDS)}")
        else:
            _run(arguments, own_process)


def _run(arguments: list[str], own_process: bool) -> None:
    name = arguments[0]
    command, values = importlib.import_module(f"jaxeval.cli.{name}"), flags.FlagValues()
    command.define(values)
    if _HELP.intersection(arguments):
        print(command_help(name, COMMANDS[name], values))
        return
    try:
        _, *leftover = values(arguments)
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')} (see jaxeval {name} --help)") from error
    refuse_arguments(leftover)
    # A predictor's module may define absl flags of its own, and read their defaults.
    flags.FLAGS.mark_as_parsed()
    if name in _NEED_JAX and "jax" not in sys.modules:
        # The import makes many objects that stay, which the collector would search again and again.
        gc.disable()
        importlib.import_module("jax")
        gc.freeze()
        gc.enable()
    if name in _NEED_JAX and own_process:
        importlib.import_module("jaxeval.cli.compile_cache").keep_compiled_code()
    command.run(values)


def _overview() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    usage = "usage: jaxeval COMMAND [--flag=value ...]"
    return f"{usage}\n\n{commands}\n\n`jaxeval COMMAND --help` lists its flags."
