"""Rendering blocks as an offline HTML page, or as a fragment for a notebook. The template escapes all text."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import pandas as pd

from bayesad.files.atomic import PathLike, replacing


@dataclass(frozen=True)
class Grid:
    """A table of formatted cells. The columns named in `words` are aligned left.

    `downloads` maps the names of files that the reader can save to their text.
    """

    cells: pd.DataFrame
    words: Sequence[str] = ()
    downloads: Mapping[str, str] | None = None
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


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str
    kind = "heading"


class Sketch(NamedTuple):
    """A small plot that the page draws itself, since hundreds of figures would be slow.

    Positions run from 0 to 1, rightwards and upwards. `points` and the `marked` one are (x, y), and `band` is the
    expected range. `ticks` pairs heights with their labels.
    """

    x_label: str
    y_label: str
    points: Sequence[tuple[float, float]]
    marked: tuple[float, float]
    band: tuple[float, float]
    ticks: Sequence[tuple[float, str]]


class ReviewItem(NamedTuple):
    """A row to review. `number` counts the table's rows from 1, and `aside` is further text."""

    number: int
    title: str
    probability: str
    is_flagged: bool
    reason: str
    aside: str
    sketch: Sketch | None


@dataclass(frozen=True)
class Review:
    """Rows that a reviewer marks. The browser keeps the marks under `digest`, and `key` heads the saved row numbers."""

    items: Sequence[ReviewItem]
    digest: str
    key: str
    kind = "review"


type Block = str | Code | Grid | Gallery | Checks | Facts | Heading | Review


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
    has_review = any(isinstance(block, Review) for blocks in sections.values() for block in blocks)
    script = files(__package__).joinpath("review.js").read_text("utf-8") if has_review else ""
    # The page's policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _template().render(
        title=title, headline=headline, blocks=opening, sections=sections, script=script, script_hash=script_hash
    )
    with replacing(path) as file:
        file.write(page.strip().encode(errors="replace"))
