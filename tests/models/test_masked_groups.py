import numpy as np
import pymc as pm
import pytest
from scipy import stats

from bayesad.models import ContaminationMixture, Gaussian, Prior
from bayesad.models.pymc.mixture import start_at
from bayesad.stats.gibbs.prior import log_prior
from tests.support import correlated, shared_table

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.ConvergenceWarning")

# The outliers that the literature names, and the doubtful rows, counting from 1.
CLASSICS = {
    "bushfire": ([*range(7, 12), *range(32, 39)], [12, 13, 29, 30, 31]),
    "hbk": (range(1, 15), []),
    "starsCYG": ([11, 20, 30, 34], [7, 9, 14]),
    "banknote": ([11, 16, 38, 48, 60, 61, 62, 67, 68, 71, 80, 82, 87, 92, 94], [25]),
}


def classic(name):
    table = shared_table(f"mixtures/{name}.csv")
    if name == "banknote":
        return table[table["Status"] == "counterfeit"].drop(columns="Status")
    return table[["X1", "X2", "X3"]] if name == "hbk" else table


def probabilities(rows, seed=0):
    return ContaminationMixture(Gaussian(), max_sweeps=4000, random_state=seed).fit(rows).probability_


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CLASSICS)
def test_the_outliers_of_the_classic_tables_are_found(name, seed):
    known, doubtful = (np.array(rows, int) - 1 for rows in CLASSICS[name])
    found = probabilities(classic(name), seed)
    assert found[known].min() > 0.9
    assert np.delete(found, np.r_[known, doubtful]).max() < 0.5


@pytest.mark.parametrize(
    ("n", "d", "r", "n_odd", "n_groups", "spread"),
    [(30, 2, 0, 10, 1, 0.3), (40, 5, 0.98, 8, 1, 1), (100, 5, 0.98, 34, 2, 1), (600, 4, 0, 200, 1, 0.3)],
)
def test_a_large_minority_does_not_mask_itself(n, d, r, n_odd, n_groups, spread, rng):
    """Each group lies ten Mahalanobis units away. F0 must not take a tight one and leave the majority to F1."""
    rows = rng.normal(size=(n, d))
    rows[:n_odd] = spread * rows[:n_odd] + 10 * np.eye(d)[-1 - np.arange(n_odd) % n_groups]
    found = probabilities(rows @ np.linalg.cholesky(r + (1 - r) * np.eye(d)).T)
    assert found[:n_odd].min() > 0.5
    assert np.count_nonzero(found[n_odd:] > 0.5) <= 1


@pytest.mark.parametrize(("n", "d"), [(15, 5), (30, 2), (60, 12)])
@pytest.mark.parametrize("r", [0, 0.999])
def test_a_clean_table_is_left_alone(n, d, r, rng):
    assert probabilities(correlated(rng, n, d, r)).max() < 0.5


def test_a_flat_cloud_is_not_cut_in_two(rng):
    assert all(probabilities(rng.random((200, 2))).max() < 0.5 for _ in range(5))


def test_the_odd_banknotes_are_no_component_when_waic_chooses():
    model = ContaminationMixture(max_sweeps=4000).fit(classic("banknote"))
    assert np.count_nonzero(model.probability_ > 0.5) == 15


def test_two_large_clusters_are_both_normal_when_waic_chooses():
    model = ContaminationMixture(max_sweeps=4000).fit(shared_table("mixtures/faithful.csv"))
    assert model.n_components_ > 1
    assert model.probability_.max() < 0.5


def test_a_stated_prior_takes_nothing_from_the_rows(rng):
    stated = Prior(mean=1, sd=7, sd_rows=3)
    model = ContaminationMixture(Gaussian(prior=stated), stated, max_sweeps=0).fit(correlated(rng, 50, 2, 0.9))
    scaling = model.layout_.judged.scaling
    for prior in model.fit_.model.normal, model.fit_.model.anomaly:
        np.testing.assert_allclose(scaling.backward(prior.centre), 1)
        np.testing.assert_allclose(prior.scatter, np.diag(3 * (7 / scaling.scale) ** 2))


def test_correlated_priors_have_one_density_here_in_pymc_and_in_scipy(rng):
    rows = correlated(rng, 50, 3, 0.9)
    fitted = ContaminationMixture(Gaussian(), max_sweeps=0).fit(rows)
    model = fitted.fit_.model
    draws = fitted.fit_.draws
    built = fitted.to_pymc(rows)
    pymc_density = sum(pm.logp(variable, variable).sum() for variable in built.free_RVs)
    by_scipy, by_pymc = np.zeros((2, 5))
    for s in range(5):
        by_scipy[s] = stats.beta(model.rate_a, model.rate_b).logpdf(draws.rates[s])
        by_scipy[s] += stats.gamma(2, scale=10).logpdf(draws.dofs[s, 1] - 1)
        for prior, mean, covariance in zip(
            (model.normal, model.anomaly), draws.means[s], draws.covariances[s], strict=True
        ):
            by_scipy[s] += stats.invwishart(prior.dof, prior.scatter).logpdf(covariance)
            by_scipy[s] += stats.multivariate_normal(prior.centre, covariance / prior.centre_rows).logpdf(mean)
        point = {built[name]: value for name, value in start_at(model, draws, s, built).items()}
        # PyMC's variables are the whiteners' squared pivots and their slopes, and this is the covariances' Jacobian.
        pivots = np.diagonal(draws.whiteners[s], axis1=1, axis2=2) ** 2
        log_jacobian = ((np.arange(3) / 2 - 4) * np.log(pivots)).sum()
        by_pymc[s] = pymc_density.eval(point, mode="FAST_COMPILE") - log_jacobian
    np.testing.assert_allclose(np.diff(log_prior(model, draws)[:5]), np.diff(by_scipy), atol=1e-6)
    np.testing.assert_allclose(np.diff(by_pymc), np.diff(by_scipy), atol=1e-6)
