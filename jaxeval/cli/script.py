"""Runs an absl program so that what users can mend comes out as one line, not a traceback."""

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TextIO

from jaxeval.errors import InputError, MissingExtraError, printable
from jaxeval.files import naming_failure


class _Forgiving:
    """A stream that keeps its first failure for later, so that no `print`, a model's included, ends a run."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # None if the process started with it closed
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            if not self.failure:
                action()
        except OSError as error:
            self.failure = error
            # Python flushes the stream once more as it exits.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def _forgiving(name: Literal["stdout", "stderr"]) -> Iterator[_Forgiving]:
    plain = getattr(sys, name)
    setattr(sys, name, stream := _Forgiving(plain))
    try:
        yield stream
    finally:
        if getattr(sys, name) is stream:  # dropping a wrapper that a model put there would close the stream
            setattr(sys, name, plain)


def exit_on_sigterm() -> None:
    """Ending by exception lets temporary files be removed. It is only for a process of the program's own."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))


def refuse_arguments(leftover: Sequence[str]) -> None:
    if leftover:
        raise InputError(f"unexpected argument {leftover[0]!r}: flags are written --name=value")


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        with _forgiving("stdout") as stdout, _forgiving("stderr"):
            yield
            sys.stdout.flush()
        if isinstance(stdout.failure, BrokenPipeError):  # the reader, such as `head`, has seen enough
            sys.exit(1)
        if stdout.failure:
            with naming_failure("standard output"):
                raise stdout.failure
    except (InputError, MissingExtraError, OSError, MemoryError) as error:
        sys.exit(f"error: {printable(str(error) or type(error).__name__)}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def run_script(main: Callable[[], None]) -> None:
    """Parses the global absl flags, then calls `main`."""
    from absl import app

    logging.getLogger("jax").setLevel(logging.WARNING)  # or it lists each backend that it does not find

    def checked(argv: list[str]) -> None:
        with one_line_errors():
            refuse_arguments(argv[1:])
            main()

    exit_on_sigterm()
    app.run(checked)
