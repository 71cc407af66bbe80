"""Conditions that every valid row meets. They are parsed to a tree, which is evaluated on columns and never run."""

import operator
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, suggestion
from bayesad.files.formats.sources import decoded, opened
from bayesad.files.frames import find_column
from bayesad.files.parsing.dates import DAY, as_seconds, looks_like_dates, read_times
from bayesad.files.parsing.numbers import Numerals, as_text, is_empty
from bayesad.tables.kinds.levels import level_keys

MAX_LENGTH = 10_000
MAX_DEPTH = 100
# Numbers this close, as a share of their size, are equal, so that 0.1 + 0.2 = 0.3.
TOLERANCE = 1e-9
EXAMPLES = "glucose > 0, 0 <= age < 120, sex in {F, M}, systolic > diastolic, or if pregnant = yes then sex = F"
GRAMMAR = r"""
?start: either | "if"i either ","? "then"i either -> implies
?either: both ("or"i both)*
?both: clause ("and"i clause)*
?clause: sum | "not"i clause -> negated
    | sum (COMPARISON sum)+ -> compared
    | sum "between"i sum "and"i sum -> between
    | sum "in"i choices -> among
    | sum "not"i "in"i choices -> outside
    | sum "is"i ("empty"i | "missing"i) -> empty
    | sum "is"i "not"i ("empty"i | "missing"i) -> filled
choices: "{" _choices "}" | "[" _choices "]" | "(" _choices ")"
_choices: unary ("," unary)*
?sum: product | sum SIGN product -> computed
?product: unary | product FACTOR unary -> computed
?unary: NUMBER -> number | TEXT -> text | NAME -> name | QUOTED_NAME -> name | SIGN unary -> signed
    | "abs"i "(" sum ")" -> absolute | "(" either ")"
COMPARISON: /<=|>=|==|!=|<>|[<>=≤≥≠]/
SIGN: /[-+−]/
FACTOR: /[*\/×]/
NUMBER: /(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?/
NAME: /[^\W\d][\w.]*/
QUOTED_NAME: /`[^`]+`/
TEXT: /"[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’/
%ignore /\s+/
"""
# For each comparison, the signs of left − right that meet it.
_SIGNS = {"<": (-1,), "<=": (-1, 0), "≤": (-1, 0), ">": (1,), ">=": (0, 1), "≥": (0, 1), "=": (0,), "==": (0,)}
_SIGNS |= dict.fromkeys(["!=", "<>", "≠"], (-1, 1))
_ARITHMETIC = dict.fromkeys("-−", operator.sub) | dict.fromkeys("*×", operator.mul)
_ARITHMETIC |= {"+": operator.add, "/": operator.truediv}
_TRUTHS = {"true": "1", "false": "0"}

type RuleSource = str | os.PathLike | Iterable[str | os.PathLike] | None


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(GRAMMAR, parser="lalr")


def _depth(tree: Any) -> int:
    depths: dict[int, int] = {}
    for node in tree.iter_subtrees():
        depths[id(node)] = 1 + max(depths.get(id(child), 0) for child in node.children)
    return depths[id(tree)]


@lru_cache(1000)
def _tree(text: str) -> Any:
    from lark import UnexpectedInput

    try:
        if len(text) <= MAX_LENGTH:
            tree = _parser().parse(text)
            if _depth(tree) <= MAX_DEPTH:
                return tree
    except UnexpectedInput as error:
        raise InputError(
            f"The rule {text!r} cannot be read from {text[error.pos_in_stream :][:30]!r} on. Write it like {EXAMPLES}. "
            "Put text and dates in quotes, and a column name with spaces or signs in `backticks`."
        ) from None
    raise InputError(f"The rule that starts {text[:40]!r} is too long or too deeply nested. Split it into several.")


def _text_of(source: str | os.PathLike) -> str:
    """Return the contents of a file of rules, or `source` itself if it is not a path."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A rule is text, such as 'glucose > 0', or the path of a file of rules, not {source!r}.")
    if isinstance(source, str) and not os.path.isfile(source) and not source.lower().endswith((".txt", ".rules")):  # noqa: PTH113
        return str(source)
    if not Path(source).is_file():
        raise InputError(f"There is no file of rules at {source}. Check the path.")
    if not Path(source).stat().st_size:
        raise InputError(f"The file of rules at {source} is empty. Write a rule on each line, or leave the file out.")
    with opened(source) as file:
        return decoded(file, None)[0].read()


def rule_texts(source: RuleSource) -> tuple[str, ...]:
    """Return the distinct rules in some texts and files, one to a line. A line that starts with # is a comment."""
    lines: list[str] = []
    for rule_or_path in [source] if isinstance(source, str | os.PathLike) else source or ():
        lines += _text_of(rule_or_path).splitlines()
    stripped = (line.strip("\ufeff").strip() for line in lines)
    return tuple(dict.fromkeys(line for line in stripped if line and not line.startswith("#")))


class _Value(NamedTuple):
    """An operand of a rule.

    `numbers` holds numbers, or dates as days since 1970, and NaN for any other cell. `text` holds the original cells,
    if they came from a column or from quotes.
    """

    numbers: np.ndarray
    text: pd.Series | None = None

    @classmethod
    def of(cls, column: pd.Series, reach: float) -> Self:
        """Read a column. A censored cell is placed beyond its limit, by `reach` times the size of that limit."""
        if column.dtype.kind in "biuf":
            return cls(column.to_numpy(float, na_value=np.nan), column)
        if column.dtype.kind in "mM" or looks_like_dates(as_text(column)):
            return cls(as_seconds(read_times(column)) / DAY, column)
        cells = Numerals(as_text(column))
        numbers = cells.values(column.name)
        return cls(numbers + cells.censoring * reach * (np.abs(numbers) + 1e-3), column)

    @property
    def keys(self) -> np.ndarray:
        """The cells as normalised text for tests of equality, with "" for an empty one."""
        text = as_text(pd.Series(self.numbers) if self.text is None else self.text)
        return level_keys(text).replace(_TRUTHS).to_numpy(object, na_value="")


@dataclass(frozen=True)
class _Evaluation:
    """The evaluation of one rule in Kleene's three-valued logic.

    Truth is 1, 0, or a half where an empty cell leaves it unknown. So `and` is a minimum, and `or` a maximum.
    """

    rule: str
    columns: Mapping[str, pd.Series]
    reach: float

    def _refuse(self, problem: str) -> InputError:
        return InputError(f"The rule {self.rule!r} {problem}")

    def value(self, tree: Any) -> _Value:
        first = tree.children[0]
        match tree.data:
            case "number":
                return _Value(np.array([float(first)]))
            case "name" if first in self.columns:
                return _Value.of(self.columns[first], self.reach)
            case "name" | "text":
                return _Value.of(pd.Series([first[1:-1] if tree.data == "text" else str(first)], name=first), 0)
            case "signed":
                return _Value(_ARITHMETIC[first](0, self.value(tree.children[1]).numbers))
            case "absolute":
                return _Value(np.abs(self.value(first).numbers))
            case "computed":
                left, right = (self.value(operand).numbers for operand in tree.children[::2])
                return _Value(_ARITHMETIC[tree.children[1]](left, right))
        raise self._refuse("uses a condition as a number. Join conditions with and, or, or if ... then.")

    def _compared(self, left: _Value, comparison: str, right: _Value) -> np.ndarray:
        """Return the truth of a comparison. Equality falls back on the text where a side is not a number."""
        gap = left.numbers - right.numbers
        signs = _SIGNS[comparison]
        # Days since 1970 are large, and must still be told apart to the second.
        is_equal = np.abs(gap) <= np.minimum(TOLERANCE * np.minimum(np.abs(left.numbers), np.abs(right.numbers)), 1e-6)
        truth = np.where(np.isnan(gap), 0.5, np.isin(np.where(is_equal, 0, np.sign(gap)), signs))
        if signs in ((0,), (-1, 1)) and np.isnan(gap).any():
            left_keys = left.keys
            right_keys = right.keys
            as_words = np.where(
                (left_keys == "") | (right_keys == ""), 0.5, (left_keys == right_keys) == (signs == (0,))
            )
            return np.where(np.isnan(gap), as_words, truth)
        for side in left, right:
            if side.text is not None and len(side.text) >= 10 and np.isnan(side.numbers).all() and any(side.keys):
                raise self._refuse(f"takes {side.text.name!r} for numbers or dates, but it is text. Use = or in.")
        return truth

    def truth(self, tree: Any) -> np.ndarray:
        first, *others = tree.children
        match tree.data:
            case "implies":
                return np.maximum(1 - self.truth(first), self.truth(others[0]))
            case "either" | "both":
                return reduce(np.maximum if tree.data == "either" else np.minimum, map(self.truth, tree.children))
            case "negated":
                return 1 - self.truth(first)
            case "compared":
                values = [self.value(operand) for operand in tree.children[::2]]
                return reduce(np.minimum, map(self._compared, values, others[::2], values[1:]))
            case "between":
                value, low, high = map(self.value, tree.children)
                return np.minimum(self._compared(low, "<=", value), self._compared(value, "<=", high))
            case "among" | "outside":
                value = self.value(first)
                is_among = reduce(
                    np.maximum, (self._compared(value, "=", self.value(choice)) for choice in others[0].children)
                )
                return is_among if tree.data == "among" else 1 - is_among
            case "empty" | "filled":
                value = self.value(first)
                absent = np.isnan(value.numbers) if value.text is None else is_empty(as_text(value.text))
                return (absent == (tree.data == "empty")).astype(float)
            case "name" if first in self.columns and self.columns[first].dtype.kind == "b":
                return self._compared(self.value(tree), "=", _Value(np.ones(1)))
        raise self._refuse(f"has a value where a condition belongs. Compare it with something, as in {EXAMPLES}.")


def _words_for_levels(tree: Any, known: Mapping[str, Hashable], is_text: Mapping[Hashable, bool]) -> set[str]:
    """Return the unquoted words that stand for text: those in a set, and those compared with a text column."""
    words = [choice for node in tree.find_data("choices") for choice in node.children]
    for node in tree.find_data("compared"):
        left, comparison, right = node.children[:3]
        if left.data == "name" and _SIGNS[comparison] in ((0,), (-1, 1)):
            is_truth = right.data == "name" and right.children[0].lower() in _TRUTHS
            if is_truth or is_text.get(known.get(left.children[0])):
                words.append(right)
    return {str(word.children[0]) for word in words if word.data == "name"}


@dataclass(frozen=True)
class Condition:
    """One validity rule. `columns` maps each word of it that names a column to that column."""

    text: str
    columns: dict[str, Hashable]

    @classmethod
    def of(cls, text: str, table: pd.DataFrame, tests: Iterable[str] = ()) -> Self:
        """Parse a rule and resolve its names, which are columns or, in a long table, also `tests`."""
        tree = _tree(text)
        names = table.columns.append(pd.Index(tests, object)).unique()
        words = [str(node.children[0]) for node in tree.iter_subtrees_topdown() if node.data == "name"]
        known = {word: name for word in words if (name := find_column(word.strip("`"), names)) is not None}
        is_text = {name: name not in table or table[name].dtype.kind not in "iuf" for name in known.values()}
        understood = {*known, *_words_for_levels(tree, known, is_text)}
        if unknown := [word for word in words if word not in understood]:
            raise InputError(
                f"The rule {text!r} names {unknown[0]!r}, which is not a column. If it is text, put it in quotes. "
                f"{suggestion(unknown[0].strip('`'), names)}"
            )
        if not known:
            raise InputError(f"The rule {text!r} names no column. A column name with spaces goes in `backticks`.")
        return cls(text, known)

    def is_broken(self, table: pd.DataFrame) -> np.ndarray:
        """Return which rows make the rule false.

        A censored cell breaks it only if it is false both just beyond the limit and far beyond it.
        """
        columns = {word: table[name] for word, name in self.columns.items()}
        may_be_censored = any(column.dtype.kind not in "biufmM" for column in columns.values())
        reaches = (1e-6, 1e6) if may_be_censored else (1e-6,)
        with np.errstate(all="ignore"):
            truths = [_Evaluation(self.text, columns, reach).truth(_tree(self.text)) for reach in reaches]
        return np.broadcast_to(np.max(truths, axis=0) == 0, len(table))
