"""One contract for all the Bayesian models."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from bayesad import load, models

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["a", "b"])
COUNTS = RNG.poisson(np.exp(1 + X["a"] / 2))
CASES = {
    "Gaussian": lambda: models.Gaussian(prior=models.Prior(mean={"a": 0})).fit(X["a"]),
    "mixture": lambda: models.GaussianMixture(2).fit(X + 5 * (X.index.to_numpy()[:, None] % 2)),
    "contaminated": lambda: models.ContaminationMixture(models.StudentMixture(1)).fit(X),
    "regression": lambda: models.Regression("negative_binomial").fit(X, COUNTS, X.index % 8),
    "contaminated regression": lambda: models.ContaminationMixture(models.Regression()).fit(X, "b"),
    "Pareto": lambda: models.GeneralizedPareto(0).fit(X["a"]),
    "GEV": lambda: models.GeneralizedExtremeValue(tail="lower").fit(X["a"] + X["b"], covariate=X.assign(a=X.index)),
}


@pytest.fixture(scope="module", params=CASES)
def model(request):
    return CASES[request.param]()


def check_arviz(tree):
    pyplot.switch_backend("agg")
    name = "shape" if "shape" in tree["posterior"] else next(iter(tree["prior"].data_vars))
    for figure in (
        az.plot_ppc_dist(tree, num_samples=3),
        az.plot_loo_pit(tree),
        az.plot_prior_posterior(tree, var_names=[name]),
    ):
        assert any(axes.lines or axes.collections for axes in figure.viz["figure"].item().axes)
    pyplot.close("all")
    assert np.isfinite(az.psense_summary(tree, var_names=[name])[["prior", "likelihood"]].astype(float)).all(axis=None)
    seen = tree["observed_data"]["rows"].to_numpy().ravel()
    simulated = tree["posterior_predictive"]["rows"].to_numpy()
    assert stats.ks_2samp(seen, simulated[:, ::25].ravel()).pvalue > 0.01


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_has_the_groups_that_it_needs(model):
    check_arviz(model.posterior_)


def test_a_model_is_saved_without_its_rows_and_exported_with_them(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert repr(loaded) == repr(model) and set(loaded.posterior_.children) == {"posterior", "prior", "log_prior"}
    with np.load(tmp_path / "model") as archive:
        assert not any(np.isin(array, X["a"]).sum() > 2 for name, array in archive.items() if name != "description")
    model.to_netcdf(tmp_path / "model.nc")
    exported = az.from_netcdf(tmp_path / "model.nc")
    assert all(exported[group].equals(model.posterior_[group]) for group in model.posterior_.children)


def test_the_log_prior_of_a_gaussian_is_scipys():
    model = models.Gaussian(prior=models.Prior(mean=1, sd=2, mean_rows=3, sd_rows=4)).fit(X)
    draws = model.posterior_["posterior"]
    theirs = [
        stats.invwishart(7, 16 * np.eye(2)).logpdf(covariance)
        + stats.multivariate_normal([1, 1], covariance / 3).logpdf(mean)
        for mean, covariance in zip(draws["mean"][0, :9].to_numpy(), draws["covariance"][0, :9].to_numpy(), strict=True)
    ]
    assert np.ptp(model.posterior_["log_prior"]["parameters"][0, :9].to_numpy() - theirs) < 1e-8
