"""Runs an absl program so that what users can mend comes out as one line, not a traceback."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator

from jaxeval.errors import InputError, MissingExtraError, printable


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    # Ending by exception lets temporary files be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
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
            if len(argv) > 1:
                raise InputError(f"unexpected argument {argv[1]!r}: flags are written --name=value")
            main()

    app.run(checked)
