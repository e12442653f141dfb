"""How a report and a comparison are printed and saved."""

import abc
import json
from typing import Any

from jaxeval.files import StrPath, replacing
from jaxeval.results import markup
from jaxeval.results.tables import Footnote, ResultTable, Topic

_ON_REQUEST = Topic.DEFINITION, Topic.SLICES, Topic.OMISSION, Topic.HORIZON


class Result(abc.ABC):
    """Tables with their footnotes. `print` shows them, and a notebook shows them as HTML."""

    @abc.abstractmethod
    def tables(self) -> list[ResultTable]: ...

    @abc.abstractmethod
    def footnotes(self) -> list[Footnote]: ...

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def to_text(self, *, definitions: bool = False, bold: bool = False) -> str:
        """The text that `print` shows.

        `definitions` adds the metrics' meanings and the error by horizon, and `bold` suits a terminal.
        """
        notes = [note for note in self.footnotes() if definitions or note.topic not in _ON_REQUEST]
        return markup.text(self.tables(), notes, bold=bold)

    def to_json(self) -> str:
        """`to_dict` as JSON text."""
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def save(self, path: StrPath) -> None:
        """Writes `to_json` to a file."""
        with replacing(path) as temporary:
            temporary.write_text(self.to_json() + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return markup.html(self.tables(), self.footnotes())
