"""Puts the README, and whatever else the pages link to outside docs/, into MkDocs' site.

So the same links work in a checkout and on the site, and a strict build checks them all.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

REPOSITORY = Path(__file__).resolve().parent.parent
DOCS = REPOSITORY / "docs"
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}
LINK = re.compile(r"(?<=\]\()[^):#\s]+(?=[#)])")


def page_for(path: Path) -> str:
    """Where a file or folder of the repository lies on the site."""
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    name = str(path.relative_to(REPOSITORY))
    return TOP_PAGES.get(name, f"source/{name}.md")


def shown(path: Path) -> str:
    """A page that shows a file, or lists a folder."""
    if path.is_dir():
        text = "\n".join(sorted(str(below.relative_to(path)) for below in path.rglob("*") if below.is_file()))
    else:
        text = path.read_text()
    return f"# `{path.relative_to(REPOSITORY)}`\n\n````{path.suffix[1:]}\n{text}\n````\n"


def relinked(page: Path, linked: set[Path]) -> str:
    def on_site(link: re.Match[str]) -> str:
        target = Path(os.path.normpath(page.parent / link[0]))
        if not target.exists():
            return link[0]  # MkDocs reports it
        linked.add(target)
        return page_for(target)

    return LINK.sub(on_site, page.read_text())


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked: set[Path] = set()
    for page in [*DOCS.glob("*.md"), *(REPOSITORY / name for name in TOP_PAGES)]:
        if original := files.get_file_from_path(page_for(page)):
            files.remove(original)
        files.append(File.generated(config, page_for(page), content=relinked(page, linked)))
    for path in sorted(linked):
        if page_for(path).startswith("source/"):
            files.append(
                File.generated(config, page_for(path), content=shown(path), inclusion=InclusionLevel.NOT_IN_NAV)
            )
    return files
