"""The errors that users can mend, which the command line prints as one line."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A file, array or option is wrong. The message says which, and where."""


class WriteError(OSError):
    """A file could not be written. It has the `filename`, the cause as `strerror`, and any `errno`."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


class MissingExtraError(ImportError):
    """A feature needs a package that only an extra installs."""


def require(module: str, *, extra: str) -> ModuleType:
    """Imports an optional package, or gives the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this feature needs {module}: in jaxeval's source folder, run pip install '.[{extra}]'"
        ) from error


def printable(text: str) -> str:
    """Users' text on one line, with control characters spelled out so that a terminal only shows them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
