import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.covariance import MinCovDet
from sklearn.linear_model import QuantileRegressor

from bayesad.stats.robust.covariance import concentrate, starting_distances
from bayesad.stats.robust.regression import least_trimmed_squares, quantile_regression
from bayesad.stats.robust.scale import m_scale, mad_scale, quantile_scale, winsorised_scale
from bayesad.stats.units import find_rescaling

SCALES = {
    "winsorised": winsorised_scale,
    "mad": lambda values: mad_scale(values - np.median(values)),
    "quantile": lambda values: quantile_scale(values[:, None], 0.1, 0.9)[1][0],
    "bisquare": lambda values: m_scale(values - np.median(values), 1),
}


@pytest.mark.parametrize("scale", SCALES.values(), ids=SCALES)
def test_a_scale_is_the_deviation_of_gaussian_values_and_is_bounded_under_outliers(scale):
    values = stats.norm.ppf((np.arange(4000) + 0.5) / 4000, scale=3)
    assert scale(values) == pytest.approx(3, rel=0.01)
    assert scale(np.r_[values, np.full(40, 1e12)]) < 3.8


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from(list(SCALES)), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_a_scale_follows_a_change_of_units(name, factor, shift):
    values = np.random.default_rng(0).standard_t(3, 200)
    assert SCALES[name](factor * (values + shift)) == pytest.approx(factor * SCALES[name](values))


def test_the_mad_and_the_interquartile_scale_are_scipys(rng):
    values = rng.lognormal(size=(301, 3))
    expected = stats.median_abs_deviation(values, scale="normal")
    np.testing.assert_allclose(mad_scale(values - np.median(values, axis=0)), expected)
    np.testing.assert_allclose(quantile_scale(values, 0.25, 0.75)[1], stats.iqr(values, axis=0, scale="normal"))


def test_concentration_steps_reach_the_determinant_of_scikit_learns_mcd(rng):
    points = np.r_[rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 160), rng.normal([4, -4], 0.3, (40, 2))]

    def distances_from(is_kept):
        centred = points - points[is_kept].mean(axis=0)
        return (centred @ np.linalg.inv(np.cov(points[is_kept].T)) * centred).sum(axis=1)

    nearest = np.argsort(concentrate(next(starting_distances(points)), distances_from, 0.7, steps=10))[:140]
    expected = MinCovDet(support_fraction=0.7, random_state=0).fit(points).raw_covariance_
    assert nearest.max() < 160
    assert np.linalg.det(np.cov(points[nearest].T, bias=True)) == pytest.approx(np.linalg.det(expected), rel=0.02)


def test_least_trimmed_squares_withstands_a_third_of_the_rows_at_high_leverage(rng):
    x = np.r_[rng.normal(size=100), rng.normal(8, 0.3, 50)]
    y = np.r_[1 + 2 * x[:100] + rng.normal(0, 0.2, 100), rng.normal(-5, 0.3, 50)]
    fits = least_trimmed_squares(np.c_[np.ones(150), x], y, 50, 3, rng)
    assert np.polyfit(x, y, 1)[0] < 0
    np.testing.assert_allclose(fits.coefficients[fits.losses.argmin()], [1, 2], atol=0.15)


def test_quantile_regression_agrees_with_the_linear_programme(rng):
    x = rng.uniform(0, 3, (500, 1))
    y = x[:, 0] + (1 + x[:, 0]) * rng.exponential(size=500)
    expected = QuantileRegressor(quantile=0.9, alpha=0).fit(x, y)
    found = quantile_regression(np.c_[np.ones(500), x], y, 0.9)
    np.testing.assert_allclose(found, [expected.intercept_, *expected.coef_], atol=0.1)


def test_another_unit_is_told_from_another_factor_and_from_a_shift(rng):
    usual, values = rng.lognormal(4, 0.1, (2, 200))
    assert find_rescaling(values / 2.54, usual, 0.02) == (pytest.approx(1 / 2.54), True)
    assert find_rescaling(values * 5, usual, 0.02) == (pytest.approx(5, rel=0.05), False)
    assert find_rescaling(values + 500, usual, 0.02) is None
