"""A mkdocs hook that makes the README the site's home page, and adds the other pages beside it."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for page in Path(config.config_file_path).parent.glob("*.md"):
        name = "index.md" if page.name == "README.md" else page.name
        text = page.read_text(encoding="utf-8").replace("](docs/", "](").replace("](README.md", "](index.md")
        files.append(File.generated(config, name, content=text))
    return files
