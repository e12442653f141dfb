"""Runs every example of the manual, and compares what it prints with what the page shows.

The examples are the `python` blocks and the `$` lines of `console` blocks. A page's examples run in order in
one empty folder, where `data` is the real data. The README's `sh` blocks install the package, which .ci/run
does.

A command's output is shown under its `$` line, and a `python` block's in a `text` block right after it. An
example that shows none is only run. `...` stands for omitted lines, or for a part of a line such as a timing.
A command whose shown output starts with `error:` must fail with that message.
"""

import doctest
import re
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from jaxeval.cli.main import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.S | re.M)


class Example(NamedTuple):
    language: str
    code: str
    shown: str


def examples(text):
    for language, code, shown in BLOCK.findall(text):
        if language == "python":
            yield Example(language, code, shown)
            continue
        for entry in re.split(r"^\$ ", code, flags=re.M)[1:]:
            command, _, output = entry.partition("\n")
            yield Example(language, command, output)


def matches(shown, printed):
    shown, printed = (re.sub(r" +$", "", text, flags=re.M).strip("\n") for text in (shown, printed))
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def run(example, namespace, capsys, run_python):
    """Returns what the example printed."""
    if example.language == "python":
        if named := re.match(r"# (\w+\.py)\n", example.code):  # a file for a later command to use
            Path(named[1]).write_text(example.code)
        exec(compile(example.code, "example", "exec"), namespace)
        return capsys.readouterr().out
    program, *arguments = shlex.split(example.code, comments=True)
    if program == "python":
        done = run_python(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout
    assert program == "jaxeval"
    if example.shown.startswith("error:"):
        with pytest.raises(SystemExit) as failure:
            main(arguments)
        return capsys.readouterr().out + str(failure.value)
    main(arguments)
    return capsys.readouterr().out


def text_of(page):
    return page.read_text(encoding="utf-8")


def case(page):
    """torch is large and no dependency, so a page that imports it is skipped without it."""
    marks = []
    if found := re.search(r"^(?:import|from) (torch|lightning)", text_of(page), re.M):
        marks = [
            pytest.mark.may_skip,
            pytest.mark.skipif(not find_spec(found[1]), reason=f"needs {found[1]}"),
        ]
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if BLOCK.search(text_of(page))])
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, request, capsys, run_python):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as for a script in that folder
    if any(re.search(r"""["=]data([/"\s]|$)""", example.code) for example in examples(text_of(page))):
        (tmp_path / "data").symlink_to(request.getfixturevalue("real_data"))
    namespace, wrong = {"__name__": "example"}, []
    for example in examples(text_of(page)):
        printed = run(example, namespace, capsys, run_python)
        if example.shown.strip() and not matches(example.shown, printed):
            wrong.append(f"{example.code}\n--- is shown with\n{example.shown}--- but prints\n{printed}")
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


def test_shown_output_is_found_and_compared():
    page = "```console\n$ a\n1\n$ b\n```\n\n```python\nc\n```\n\n```text\n2\n```\n"
    page += "```python\nd\n```\n\nProse.\n\n```text\nnot output\n```\n"
    found = [(example.code.strip(), example.shown.strip()) for example in examples(page)]
    assert found == [("a", "1"), ("b", ""), ("c", "2"), ("d", "")]
    printed = "ADE  \n1.075\n2.282\ntook 3 ms\n"
    assert matches("ADE\n...\ntook ... ms\n", printed)
    assert not matches("ADE\n1.076\n...\n", printed)
    assert not matches("ADE\n1.075\n", printed)


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", text_of(page), flags=re.S | re.M), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, *sorted((ROOT / "docs").rglob("*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(README)]
