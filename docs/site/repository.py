"""Brings in the README as the home page, the changelog, and each outside file that a page links to.

Links are written for the repository's layout, so that they work on GitHub. Here they are pointed at
the same files' places in the site.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
OWN_PAGES = {ROOT / "README.md": Path("index.md"), ROOT / "CHANGELOG.md": Path("changelog.md")}
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|\]\((?!\w+:)(?P<target>[^)#]+)", re.DOTALL)


def place_in_site(path: Path) -> Path:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    if path in OWN_PAGES:
        return OWN_PAGES[path]
    return Path("repository", f"{path.relative_to(ROOT)}.md")


def as_markdown(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    return f"# {path.relative_to(ROOT)}\n\n````{path.suffix[1:]}\n{text}````\n"


def relink(page: Path, pages: list[Path]) -> str:
    """The page's text with links for the site. Files from outside docs/ are added to `pages`."""

    def point(found: re.Match[str]) -> str:
        if found["target"] is None or not (path := page.parent / found["target"]).is_file():
            return found[0]  # MkDocs reports a broken link
        path = path.resolve()
        if not path.is_relative_to(DOCS) and path not in pages:
            pages.append(path)
        return "](" + os.path.relpath(place_in_site(path), place_in_site(page).parent)

    return CODE_OR_LINK.sub(point, as_markdown(page))


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = [*OWN_PAGES, *(DOCS / file.src_uri for file in files.documentation_pages())]
    for page in pages:  # grows as links are found
        place, text = place_in_site(page).as_posix(), relink(page, pages)
        if file := files.get_file_from_path(place):
            file.content_string = text
        else:
            files.append(File.generated(config, place, content=text))
