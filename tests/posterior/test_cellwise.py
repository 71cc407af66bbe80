import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from bayesad.posterior.cells.blame import blame, sequential_log_densities
from bayesad.posterior.cells.history import Chains, VarianceComponents
from bayesad.posterior.cells.kalman import leave_one_out, log_likelihoods
from bayesad.posterior.cells.partners import Partners


@given(st.integers(0, 1000), st.integers(1, 8))
def test_the_filters_equal_conditioning_on_the_full_covariance(seed, n):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=n)
    times = np.sort(rng.integers(9, size=n)) * 1.0
    is_used = rng.random(n) < 0.8
    between, slow, noise, time_constant = parameters = rng.uniform(0.05, 3, 4)
    covariance = between + slow * np.exp(-np.abs(times[:, None] - times) / time_constant) + noise * np.eye(n)
    means, variances = leave_one_out(values, is_used, times, np.array([0, n]), parameters[None])
    for i in range(n):
        others = is_used & (np.arange(n) != i)
        slopes = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, i])
        expected = slopes @ values[others], covariance[i, i] - slopes @ covariance[others, i]
        assert (means[i], variances[i]) == pytest.approx(expected, abs=1e-9)
    log_likelihoods(values, times, np.array([0, n]), np.array([0]), parameters[None], out := np.zeros((1, 1)))
    assert out[0, 0] - n / 2 * np.log(2 * np.pi) == pytest.approx(multivariate_normal(cov=covariance).logpdf(values))


def test_variance_components_are_recovered_despite_wrong_values(rng):
    values = np.sqrt(0.8) * rng.normal(size=(500, 1)) + np.sqrt(0.2) * rng.normal(size=(500, 6))
    values[::20, 2] = 40
    chains = Chains(np.arange(3000), np.arange(0, 3001, 6), np.zeros(3000, int), values.ravel(), np.arange(3000.0) % 6)
    _, slow, noise, time_constant = VarianceComponents.fit(chains, np.zeros(1)).parameters[0]
    assert noise - slow * np.expm1(-2 / time_constant) == pytest.approx(0.2, rel=0.2)


def test_partners_give_the_conditionals_and_the_density_of_a_gaussian(rng):
    covariance = 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))
    z = rng.multivariate_normal(np.zeros(4), covariance, 50_000)
    partners = Partners.fit(np.arange(z.size) // 4, np.arange(z.size) % 4, z.ravel(), 4)
    tails = np.tile([1, 1e9, -np.log(2 * np.pi) / 2], (4, 1))
    row = np.array([0, 4]), np.arange(4), z[0].copy(), np.full(4, -99.0), partners.series, partners.correlations, tails
    precision = np.linalg.inv(covariance)
    _, means, deviations = blame(*row)
    assert means == pytest.approx(z[0] - precision @ z[0] / precision.diagonal(), abs=0.04)
    assert deviations == pytest.approx(precision.diagonal() ** -0.5, abs=0.02)
    assert sequential_log_densities(*row).sum() == pytest.approx(
        multivariate_normal(cov=covariance).logpdf(z[0]), abs=0.1
    )
