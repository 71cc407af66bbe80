"""The factor model against the dense formulas and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from bayesad import Detector
from bayesad.scorers.mixtures import SURROGATE
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.factors import FactorModel, fit_factors
from bayesad.stats.mixture.mixture import Mixture, whitener_of


@given(st.integers(0, 10_000), st.integers(0, 3))
def test_densities_and_conditionals_are_those_of_the_full_covariance(seed, rank):
    rng = np.random.default_rng(seed)
    loadings = np.linalg.qr(rng.normal(size=(7, rank)))[0] * rng.uniform(1, 4, rank)
    scales = rng.uniform(0.5, 2, 7)
    covariance = (np.eye(7) + loadings @ loadings.T) * np.outer(scales, scales)
    model = FactorModel(np.ones(1), np.zeros((1, 7)), scales, loadings, np.full(1, np.inf))
    dense = Mixture(model.weights, model.means, whitener_of(covariance)[None], model.dofs)
    row = rng.normal(size=(1, 7))
    is_hidden = rng.permutation(7)[None] < seed % 5
    kept = np.flatnonzero(~is_hidden)
    expected = stats.multivariate_normal(cov=covariance[np.ix_(kept, kept)]).logpdf(row[0, kept])
    np.testing.assert_allclose(model.log_joint(Cells.of_numbers(np.where(is_hidden, np.nan, row)))[0], expected)
    for j in range(7):
        others = kept[kept != j]
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, j])
        for components in model, dense:
            mean, variance = (moment[0, j] for moment in components.conditionals(0, row, is_hidden))
            expected = slopes @ row[0, others], covariance[j, j] - slopes @ covariance[others, j]
            np.testing.assert_allclose((mean, variance), expected, atol=1e-9)
    np.testing.assert_allclose(model.precision_rows(0, np.arange(7)), np.linalg.inv(covariance), atol=1e-9)
    np.testing.assert_allclose(np.linalg.norm(model.whitened(0, row)), np.linalg.norm(dense.whitened(0, row)))


def test_the_rank_and_the_noise_are_recovered_despite_hidden_cells(rng):
    values = rng.normal(size=(150, 5)) @ rng.normal(size=(5, 600)) + 0.5 * rng.normal(size=(150, 600))
    values[rng.random(values.shape) < 0.1] = np.nan
    cells = Cells.of_numbers(np.maximum(values, -4), -(values < -4).astype(np.int8))
    model = fit_factors(cells, np.ones((1, 150)), SURROGATE)[0]
    assert 5 <= model.loadings.shape[1] <= 7 and abs(np.median(model.scales) - 0.5) < 0.05


@pytest.mark.xfail(strict=True, reason="the AUROC is 0.975")
def test_a_wide_table_with_empty_cells_shows_its_broken_relations(rng):
    rows = rng.normal(size=(100, 4)) @ rng.normal(size=(4, 400)) + 0.5 * rng.normal(size=(100, 400))
    rows[:4, :40] = rng.permuted(rows[:4, :40], axis=1)
    rows[4, 7] = 40
    rows[:, 8:][rng.random((100, 392)) < 0.05] = np.nan
    found = Detector().fit(rows).assess().table
    assert roc_auc_score(np.arange(100) < 5, found["score"]) > 0.99 and not found["flag"][5:].any()
    assert found["reason"][4].startswith("column 7 40, expected")
