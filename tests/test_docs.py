"""Runs every example of the manual: `python` blocks, and the `$` lines of `console` blocks.

A page's blocks run in order in one empty folder, where `data` is the real data. The README's `sh` blocks
install the package, which .ci/run does.
"""

import re
import shlex
import sys
from pathlib import Path

import pytest

from jaxeval.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request, run_python):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if any(re.search(r"""["=]data[/"\s]""", code) for _, code in examples(page)):
        (tmp_path / "data").symlink_to(request.getfixturevalue("real_data"))
    namespace = {"__name__": "example"}
    for language, code in examples(page):
        if language == "python":
            if named := re.match(r"# (\w+\.py)\n", code):  # a file for a later command to use
                (tmp_path / named[1]).write_text(code)
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for command in re.findall(r"^\$ (.*)", code, re.M):
            program, *arguments = shlex.split(command, comments=True)
            if program == "jaxeval":
                main(arguments)
            else:
                assert program == "python"
                done = run_python(*arguments)
                assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")
