"""Relations that nearly every row meets: sums, products, and one category that follows from another."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.stats.robust.covariance import concentrate
from bayesad.stats.robust.scale import winsorised_scale

MAX_ROWS = 2000
MAX_COLUMNS = 40
MAX_RELATIONS = 8
# A relation is near-exact if its residuals have less than this share of its column's spread, in the rows that are kept.
NEAR_EXACT = 0.03
# The share of the rows that the search keeps. A category with this share at one level is too constant to count.
KEPT = 0.85
# Departures under this share of the column's spread are floating-point error.
EXACT = 1e-7
# One category follows from another if this share of the rows agree, among levels with at least MIN_LEVEL_ROWS rows.
AGREEING = 0.95
MIN_LEVEL_ROWS = 5


def _logs(values: np.ndarray) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan))


@saved_as("relation/linear")
@dataclass(frozen=True)
class LinearRelation:
    """The relation target = intercept + weights @ terms, among coordinates or, if `of_logs`, their logarithms."""

    target: int
    terms: np.ndarray
    weights: np.ndarray
    intercept: float
    unit: float
    of_logs: bool
    exact: float = EXACT

    def _sum(self, values: np.ndarray) -> np.ndarray:
        terms = values[:, self.terms]
        return self.intercept + ((_logs(terms) if self.of_logs else terms) * self.weights).sum(axis=1)

    def expected(self, values: np.ndarray) -> np.ndarray:
        return np.exp(self._sum(values)) if self.of_logs else self._sum(values)

    def departures(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the residuals in units of the target's spread, or NaN where a cell is empty."""
        seen = values[:, self.target]
        residuals = ((_logs(seen) if self.of_logs else seen) - self._sum(values)) / self.unit
        return np.round(residuals / self.exact) * self.exact


@saved_as("relation/category")
@dataclass(frozen=True)
class CategoryRelation:
    """A category `target` that is a function of the category `source`.

    `follows` has the target's level for each level of the source, or -1 where that is not known.
    """

    target: int
    source: int
    follows: np.ndarray

    def departures(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return 1 where the relation is broken, 0 where it is met, and NaN where it says nothing."""
        expected = np.r_[self.follows, -1][codes[:, self.source]]
        seen = codes[:, self.target]
        return np.where((expected < 0) | (seen < 0), np.nan, seen != expected)


type Relation = LinearRelation | CategoryRelation


def _precision(rows: np.ndarray) -> np.ndarray:
    covariance = np.atleast_2d(np.cov(rows, rowvar=False))
    return np.linalg.inv(covariance + 1e-10 * np.diag(np.maximum(covariance.diagonal(), 1)))


def _concentrated(rows: np.ndarray) -> np.ndarray:
    """Return the rows that remain after the concentration steps of the minimum covariance determinant."""

    def distances_from(is_kept: np.ndarray) -> np.ndarray:
        centred = rows - rows[is_kept].mean(axis=0)
        return ((centred @ _precision(rows[is_kept])) * centred).sum(axis=1)

    distances = concentrate(np.abs(rows).max(axis=1), distances_from, KEPT, steps=4)
    return rows[distances <= np.quantile(distances, KEPT) * (1 + 1e-3)]


def _regress(rows: np.ndarray, target: int, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    design = np.c_[np.ones(len(rows)), rows[:, terms]]
    coefficients = np.linalg.lstsq(design, rows[:, target])[0]
    return coefficients, rows[:, target] - design @ coefficients


def _linear_relations(values: np.ndarray, columns: np.ndarray, of_logs: bool) -> list[LinearRelation]:
    """Find near-exact linear relations among some columns, tightest first, from a robust precision matrix."""
    columns = columns[np.isnan(values[:, columns]).mean(axis=0) < 0.2][:MAX_COLUMNS]
    values = values[~np.isnan(values[:, columns]).any(axis=1)]
    if len(columns) < 2 or len(values) < 20 + 3 * len(columns):
        return []
    # A column that is nearly always one value would meet any relation.
    columns = columns[np.ptp(np.quantile(values[:, columns], [0.15, 0.85], axis=0), axis=0) > 0]
    if len(columns) < 2:
        return []
    centre = np.median(values[:, columns], axis=0)
    unit = np.array([winsorised_scale(column) for column in values[:, columns].T])
    standardised = np.clip((values[:, columns] - centre) / unit, -1e4, 1e4)
    rows = _concentrated(standardised)
    relations: list[LinearRelation] = []
    free = np.flatnonzero(rows.std(axis=0) > 3 * NEAR_EXACT)
    while len(free) > 1 and len(relations) < MAX_RELATIONS:
        precision = _precision(rows[:, free])
        # The target is the column that varies most in the tightest relation, as a total does beside its parts.
        tightest = precision[precision.diagonal().argmax()]
        shares = np.abs(tightest) / tightest.max()
        if tightest.max() < NEAR_EXACT**-2:
            break
        place = int(np.argmax(shares * rows[:, free].std(axis=0) * (1 + 1e-6 * np.arange(len(free)))))
        shares[place] = 0
        target = free[place]
        terms = free[shares > max(5 / np.sqrt(tightest.max() * len(rows)), 1e-3)]
        free = np.delete(free, place)
        (intercept, *slopes), residuals = _regress(rows, target, terms)
        if len(terms) and residuals.std() < NEAR_EXACT * rows[:, target].std():
            weights = unit[target] * np.array(slopes) / unit[terms]
            offset = centre[target] + unit[target] * intercept - weights @ centre[terms]
            relations.append(
                LinearRelation(
                    target=int(columns[target]),
                    terms=columns[terms],
                    weights=weights,
                    intercept=offset,
                    unit=unit[target],
                    of_logs=of_logs,
                )
            )
    return relations


def _category_relations(codes: np.ndarray, n_levels: tuple[int, ...]) -> list[CategoryRelation]:
    relations: list[CategoryRelation] = []
    for source, target in permutations(range(min(len(n_levels), MAX_COLUMNS)), 2):
        if n_levels[source] * n_levels[target] > 100_000 or len(relations) == MAX_RELATIONS:
            continue
        pairs = codes[:, [source, target]][(codes[:, [source, target]] >= 0).all(axis=1)]
        flat = np.bincount(pairs @ [n_levels[target], 1], minlength=n_levels[source] * n_levels[target])
        counts = flat.reshape(n_levels[source], -1)
        # The last level of each stands for any that is unseen.
        is_known = (counts.sum(axis=1) >= MIN_LEVEL_ROWS) & (np.arange(len(counts)) < len(counts) - 1)
        known = counts[is_known, :-1]
        if not known.size:
            continue
        target_varies = known.sum(axis=0).max() < KEPT * known.sum()
        most_rows_agree = KEPT * known.sum() < KEPT / AGREEING * known.max(axis=1).sum()
        if target_varies and most_rows_agree:
            is_known &= counts[:, :-1].max(axis=1) >= 0.75 * counts.sum(axis=1)
            relations.append(CategoryRelation(target, source, np.where(is_known, counts[:, :-1].argmax(axis=1), -1)))
    return relations


def find_relations(values: np.ndarray, codes: np.ndarray, n_levels: tuple[int, ...]) -> tuple[Relation, ...]:
    """Find the relations among (n, d) coordinates and (n, c) codes.

    The coordinates are in their own units, and NaN unless they are exact.
    """
    values = values[sample_rows(len(values), MAX_ROWS)]
    codes = codes[sample_rows(len(codes), 10 * MAX_ROWS)]
    columns = np.arange(values.shape[1])
    sums = _linear_relations(values, columns, of_logs=False)
    products = _linear_relations(_logs(values), columns, of_logs=True)

    def looseness(relation: LinearRelation) -> float:
        misfit = float(np.nanmedian(np.abs(relation.departures(values, codes))))
        # If both are exact, the sum is preferred.
        return misfit + 1e-5 if relation.of_logs else misfit

    # Over a narrow range a sum is nearly a product too, and only the tighter of the two is real.
    distinct: dict[frozenset, LinearRelation] = {}
    for relation in sorted(sums + products, key=looseness):
        distinct.setdefault(frozenset([relation.target, *relation.terms]), relation)
    return (*distinct.values(), *_category_relations(codes, n_levels))
