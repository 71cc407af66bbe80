"""Rendering blocks as an offline HTML page, or as a fragment for a notebook. The template escapes all text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import pandas as pd

from bayesad.files.atomic import PathLike, replacing


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells. The columns named in `words` are aligned left."""

    cells: pd.DataFrame
    words: Sequence[str] = ()
    kind = "grid"


@dataclass(frozen=True)
class Picture:
    """An image with its caption. `source` goes into the src attribute."""

    caption: str
    source: str
    wide: bool


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    kind = "gallery"


@dataclass(frozen=True)
class Checks:
    """A block that lists diagnostic checks."""

    checks: Iterable[Any]
    kind = "checks"


@dataclass(frozen=True)
class Facts:
    """A block of pairs, each a label and its value."""

    pairs: Sequence[tuple[str, str]]
    kind = "facts"


@dataclass(frozen=True)
class Code:
    text: str
    kind = "code"


type Block = str | Code | Grid | Gallery | Checks | Facts


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def fragment(blocks: Sequence[Block]) -> str:
    """Render blocks as HTML for a notebook."""
    return _template().render(blocks=blocks).strip()


def write_page(
    path: PathLike, title: str, headline: str, opening: Sequence[Block], sections: Mapping[str, Sequence[Block]]
) -> None:
    page = _template().render(title=title, headline=headline, blocks=opening, sections=sections)
    with replacing(path) as file:
        file.write(page.strip().encode(errors="replace"))
