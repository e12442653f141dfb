"""What the tests of prediction files share."""

import contextlib
import io

import pytest

from jaxeval.cli.main import main


def refusal(*arguments):
    """The message with which the command line stops."""
    with contextlib.redirect_stderr(io.StringIO()) as printed, pytest.raises(SystemExit) as stopped:
        main(list(arguments))
    return f"{printed.getvalue()}{stopped.value}"
