"""Which files of a folder are tables of tracks."""

import os
import re
from pathlib import Path

from jaxeval.data.discovery import is_document, search
from jaxeval.data.readers.releases import NamedFiles, name_files
from jaxeval.data.records import TEXT_TABLE_NAMES
from jaxeval.data.tables.columns import Chosen, Schema
from jaxeval.data.tables.sources import check_format, is_parquet, read_table
from jaxeval.data.tables.table import Table
from jaxeval.data.tables.text_files import open_text, unpacked_name
from jaxeval.data.tables.text_layout import MAX_LINE_CHARACTERS, starts_a_table
from jaxeval.errors import InputError

_TABLE_SUFFIXES = tuple(name.removeprefix("*") for name in TEXT_TABLE_NAMES)
_OTHER_SUFFIXES = (".json", ".ndjson", ".jsonl", ".npy", ".npz", ".tar", ".xml", ".yaml", ".yml", ".bak", "~")
_SAYS_NO_TRACKS = re.compile(r"^licen|labels?(?![a-z])")


def find_tables(data: Path, schema: Schema, chosen: Chosen) -> NamedFiles:
    """The tables at any depth. Where a file's name and place leave doubt, its first lines decide."""
    homes = [os.path.normpath(home).lower() for home in (data, data / "tracks")]

    def may_be_table(name: str) -> bool:
        return not is_document(name) and not unpacked_name(name).endswith(_OTHER_SUFFIXES)

    def is_table(file: str) -> bool:
        folder, name = os.path.split(file.lower())
        named_as_one = unpacked_name(name).endswith(_TABLE_SUFFIXES) and not _SAYS_NO_TRACKS.search(name)
        if is_parquet(Path(file)) or (named_as_one and os.path.normpath(folder) in homes):
            return True
        try:
            return _starts_a_table(Path(file), schema, chosen)
        except InputError:
            return named_as_one  # reading the file will report what is wrong with it

    found = search(data, "tracks", may_be_table, confirm=is_table)
    stems = {Path(unpacked_name(file)).with_suffix("") for file in found}
    for other in map(Path, found.others):
        exported = other.with_suffix("") in stems or str(other.with_suffix("")) in found
        if not exported:
            check_format(other)
    if not found:
        raise InputError(" ".join([f"{found.root} has no .csv or other table of tracks.", *found.notes]))
    return name_files(found)


def read_found_table(path: Path, schema: Schema, chosen: Chosen) -> Table:
    """A table that `find_tables` found. If it may be some other table, its refusal says what to do."""
    try:
        return read_table(path, schema, chosen)
    except InputError as error:
        if not is_parquet(path) and _starts_a_table(path, schema, chosen):
            raise
        raise InputError(f"{error}. If it holds no tracks, move it out of the folder") from error


def _starts_a_table(path: Path, schema: Schema, chosen: Chosen) -> bool:
    with open_text(path) as text:
        return starts_a_table(text.read(MAX_LINE_CHARACTERS).splitlines(), schema, chosen)
