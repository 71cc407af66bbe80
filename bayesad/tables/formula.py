"""A model formula, such as ``y ~ dose * sex``, as a response and numeric terms. The formulaic library evaluates it."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.files.frames import find_column, require_columns
from bayesad.files.parsing.numbers import exact_numbers
from bayesad.tables.design import category_columns
from bayesad.tables.kinds.levels import distinct_levels, positions_among

# formulaic evaluates a term as Python, and a saved file holds the formula. So a term may call only these functions.
_ARITHMETIC = ("log", "log2", "log10", "exp", "sqrt", "log1p", "abs", "sin", "cos", "minimum", "maximum")
FUNCTIONS = (
    *("C", "I", "bs", "cr", "cc", "poly", "center", "scale", "Treatment", "Sum", "contr.treatment", "contr.sum"),
    *_ARITHMETIC,
    *(f"np.{name}" for name in _ARITHMETIC),
)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword)


def _context() -> dict[str, Any]:
    """Return the functions that a term may use beside formulaic's. A B-spline goes on past the fitted range."""
    from formulaic.transforms import basis_spline

    extending = update_wrapper(partial(basis_spline, extrapolation="extend"), basis_spline)
    return {name: getattr(np, name) for name in _ARITHMETIC} | {"bs": extending}


def _variables(node: ast.AST) -> Iterator[str]:
    """Yield the names of the columns in an expression, and refuse anything but arithmetic and the known functions."""
    match node:
        case ast.Name(name):
            yield name
        case ast.Constant(value) if not (isinstance(value, str) and set(value) & set("\"'`\\\n")):
            pass
        case ast.Call(function, arguments, keywords) if ast.unparse(function) in FUNCTIONS:
            for argument in *arguments, *keywords:
                yield from _variables(argument)
        case ast.operator() | ast.unaryop() | ast.cmpop() | ast.Load():
            pass
        case _ if isinstance(node, _OPERATIONS):
            for child in ast.iter_child_nodes(node):
                yield from _variables(child)
        case ast.Attribute() if ast.unparse(node) in FUNCTIONS:
            pass
        case _:
            raise InputError(
                f"A formula cannot hold {ast.unparse(node)}. It takes columns, arithmetic and the functions "
                f"{listing(FUNCTIONS, 19)}. Put a name with a dot or a space in `backticks`."
            )


def _columns_of(side: Any) -> list[str]:
    """Return the names of the columns that one side of a parsed formula uses."""
    from formulaic.utils.code import sanitize_variable_names

    names: list[str] = []
    for factor in (factor for term in side for factor in term.factors):
        if factor.eval_method.name == "LOOKUP":
            names.append(factor.expr)
        elif factor.eval_method.name == "PYTHON":
            aliases: dict[str, str] = {}
            expression = ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval").body
            names += [aliases.get(name, name) for name in _variables(expression) if name not in ("Treatment", "Sum")]
    return list(dict.fromkeys(names))


@contextmanager
def _explained(text: str) -> Iterator[None]:
    """Turn formulaic's errors into ours. Its warnings are of cells that become empty, which the caller reports."""
    from formulaic.errors import FormulaicError

    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The formula {text!r} cannot be read: {cause} Write it like y ~ dose * sex.") from error


def _parsed(text: str, columns: list[str]) -> Any:
    import formulaic

    with _explained(text):
        parsed = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or len(parsed.lhs) != 1:
        raise InputError(f"The formula {text!r} must be one response, a ~, and its terms. Give groups as entity.")
    if "1" not in map(str, parsed.rhs):
        raise InputError(f"The formula {text!r} has no intercept. Keep it, or give it a narrow prior with prior_sd.")
    return parsed


@dataclass(frozen=True)
class Formula:
    """A formula with what it learnt from the fitted table.

    `levels` has those of each text column, `categories` those of each categorical factor, and `transforms` the knots,
    centres and the like of each stateful transform.
    """

    text: str
    columns: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    categories: dict[str, tuple[Any, ...]]
    transforms: dict[str, Any]

    @classmethod
    def fit(cls, text: str, table: pd.DataFrame, others: pd.Index) -> Self:
        """Learn from the rows that have every column that the formula names. A dot stands for the `others`."""
        table = table.rename(columns=str)
        parsed = _parsed(text, list(map(str, others)))
        columns = (*_columns_of(parsed.lhs), *_columns_of(parsed.rhs))
        used = table[require_columns(columns, table.columns, "The formula")].set_axis(
            list(dict.fromkeys(columns)), axis=1
        )
        levels = {
            str(name): tuple(sorted(map(str.strip, distinct_levels(used[name])))) for name in category_columns(used)
        }
        formula = cls(text, tuple(used.columns), levels, {}, {})
        with _explained(text):
            specification = parsed.rhs.get_model_matrix(
                formula._typed(table, used.columns).dropna(), context=_context()
            ).model_spec
        states = specification.encoder_state.items()
        categories = {factor: tuple(state["categories"]) for factor, (_, state) in states if "categories" in state}
        return replace(formula, categories=categories, transforms=dict(specification.transform_state))

    def _typed(self, table: pd.DataFrame, names: Any) -> pd.DataFrame:
        """Return these columns as numbers or as the fitted levels, with NaN for any other cell."""
        table = table.rename(columns=str).reset_index(drop=True)
        typed: dict[str, Any] = {}
        for name in names:
            column = table[require_columns([name], table.columns, "The formula")[0]]
            if name in self.levels:
                levels = list(self.levels[name])
                typed[name] = pd.Categorical.from_codes(positions_among(levels, column), levels)
            else:
                typed[name] = exact_numbers(column)
        return pd.DataFrame(typed, table.index)

    def _evaluated(self, side: Any, table: pd.DataFrame) -> pd.DataFrame:
        from formulaic import ModelSpec
        from formulaic.parser.types import Factor

        typed = self._typed(table, _columns_of(side)).dropna()
        encoders = {
            factor: (Factor.Kind.CATEGORICAL, {"categories": list(categories)})
            for factor, categories in self.categories.items()
        }
        specification = ModelSpec(formula=side, transform_state=deepcopy(self.transforms), encoder_state=encoders)
        with _explained(self.text):
            matrix = pd.DataFrame(specification.get_model_matrix(typed, context=_context())).astype(float)
        # The levels of a numeric column are named as they were typed, as 65 and not 65.0.
        matrix.columns = matrix.columns.str.replace(r"(?<=\d)\.0\]", "]", regex=True)
        return matrix.where(np.isfinite(matrix)).reindex(range(len(table))).set_axis(table.index)

    def terms(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a numeric column for each term but the intercept."""
        return self._evaluated(_parsed(self.text, list(self.columns)).rhs, table).drop(columns="Intercept")

    def response(self, table: pd.DataFrame) -> pd.Series | None:
        """Return the left side's values, or None if the table lacks its columns."""
        side = _parsed(self.text, list(self.columns)).lhs
        names = _columns_of(side)
        if any(find_column(name, table.rename(columns=str).columns) is None for name in names):
            return None
        if texts := [name for name in names if name in self.levels]:
            raise InputError(f"The response {listing(texts)} must hold numbers. Code it as 0 and 1, or as counts.")
        return self._evaluated(side, table).iloc[:, 0]
