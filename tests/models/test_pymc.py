"""PyMC compiles for most of a minute per mixture, so whole NUTS runs of those are in benchmarks/samplers.py."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from bayesad import Detector, InputError
from bayesad.models import (
    ContaminationMixture,
    Gaussian,
    GaussianMixture,
    GeneralizedExtremeValue,
    GeneralizedPareto,
    Regression,
    StudentMixture,
)
from bayesad.models.pymc.glm import point_of
from bayesad.models.pymc.mixture import start_at
from tests.models.test_every_model import check_arviz


@pytest.mark.filterwarnings("ignore::bayesad.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [Gaussian("diag"), GaussianMixture(2), ContaminationMixture(StudentMixture(2), max_sweeps=500)]
)
def test_the_pymc_model_has_the_likelihood_of_the_gibbs_model(model, rng):
    rows = (rng.normal(size=(60, 2)) + 5 * (rng.random((60, 1)) < 0.5)).round(1)
    built = model.fit(rows).to_pymc(rows)
    draws = model.fit_.draws
    logs = pm.logp(built["rows"], built.rvs_to_values[built["rows"]]).eval(
        {built[name]: value for name, value in start_at(model.fit_.model, draws, 7, built).items()}, mode="FAST_COMPILE"
    )
    jacobian = -np.log(model.layout_.judged.scaling.scale).sum()
    np.testing.assert_allclose(logs + jacobian, model.log_likelihood(rows)[0, 7])


def test_nuts_and_quadrature_agree_on_a_pareto_tail(rng):
    values = stats.genpareto(0.2).rvs(100, random_state=rng)
    direct, nuts = (GeneralizedPareto(0, engine=engine).fit(values).summary() for engine in ("direct", "nuts"))
    assert (((direct - nuts).abs().max(axis=1)) < 0.08 * (direct["upper"] - direct["lower"])).all()


def test_a_trend_in_maxima_is_recovered(rng):
    years = np.arange(1720, 2020)
    maxima = stats.gumbel_r(10 + 0.05 * (years - 1900), 1).rvs(random_state=rng)
    model = GeneralizedExtremeValue().fit(maxima, covariate=years)
    assert model.summary().loc["trend", "median"] == pytest.approx(0.05, abs=0.007)
    assert np.median(model.return_level(10, covariate=2020)) == pytest.approx(stats.gumbel_r(16, 1).isf(0.1), abs=0.6)


@pytest.mark.parametrize("family", ["gaussian", "student", "poisson", "negative_binomial", "binomial"])
def test_the_pymc_regression_has_the_likelihood_of_ours(family, rng):
    x = rng.normal(size=(30, 2))
    y = rng.binomial(6, 0.5, 30)
    given = {"entity": np.arange(30) % 5} | ({"trials": np.full(30, 6)} if family == "binomial" else {})
    model = ContaminationMixture(Regression(family)) if family == "student" else Regression(family)
    built = model.fit(x, y, **given).to_pymc(x, y, **given)
    fitted = getattr(model, "regression_", model).fitted_
    point = {built[name]: value for name, value in point_of(fitted.draws, 7).items()}
    logs = pm.logp(built["rows"], built.rvs_to_values[built["rows"]]).eval(point, mode="FAST_COMPILE")
    np.testing.assert_allclose(logs - np.log(fitted.response.unit), model.log_likelihood()[0, 7], rtol=1e-4)


def test_the_pymc_model_of_the_largest_values_has_the_likelihood_of_ours(rng):
    values = rng.lognormal(size=300)
    model = GeneralizedExtremeValue(10, "lower", r=2, effects=["location", "scale"])
    built = model.fit(values, covariate=range(300)).to_pymc(values, range(300))
    fitted = model.fitted_
    point = {
        built["standard_coefficients"]: fitted.prior.points(fitted.law)[7, :-1],
        built["shape"]: fitted.law.shape[7, 0],
    }
    logs = pm.logp(built["rows"], built.rvs_to_values[built["rows"]]).eval(point, mode="FAST_COMPILE")
    np.testing.assert_allclose(logs, model.log_likelihood()[7], rtol=1e-6)


def defects(data):
    return {"defects": pm.Poisson.dist(pm.math.exp(1 + pm.Normal("slope", 0, 1) * data["speed"]))}


def jammed(data):
    return {"defects": pm.Poisson.dist(30)}


@pytest.fixture
def line(rng):
    speed = rng.normal(size=200)
    return pd.DataFrame(
        {"speed": speed, "defects": np.r_[rng.poisson(30, 10), rng.poisson(np.exp(1 + 0.5 * speed[10:]))]}
    )


@pytest.mark.slow
def test_a_users_own_f0_and_f1_flow_through_detector(line, tmp_path):
    detector = Detector(ContaminationMixture(defects, jammed)).fit(line)
    assert np.flatnonzero(detector.assess().table["flag"]).tolist() == list(range(10))
    assert detector.fitted_.scorer.folds.scorers[0].posterior.draws["slope"].mean() == pytest.approx(0.5, abs=0.1)
    with pytest.raises(InputError, match="pickle"):
        detector.save(tmp_path / "a")


@pytest.mark.parametrize(
    ("normal", "cause"),
    [
        (lambda data: data["sped"], "Did you mean 'speed'"),
        (lambda data: None, "must return"),
        (lambda data: {"speed": pm.Normal.dist()}, "must be the same"),
    ],
)
def test_a_faulty_definition_gets_its_cause(normal, cause, line):
    with pytest.raises(InputError, match=cause):
        ContaminationMixture(normal, jammed).fit(line)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
def test_a_users_own_f0_simulates(line):
    model = ContaminationMixture(defects).fit(line)
    simulated = model.sample_predictive(200, 20)
    usual = simulated[simulated["defects"].between(0, 12)]
    assert usual["defects"].corr(usual["speed"]) > 0.4 and 0.01 < 1 - len(usual) / 4000 < 0.1
    check_arviz(model.posterior_)


def test_set_params_moves_between_our_own_parts_and_pymc_code(line):
    model = ContaminationMixture(Gaussian(), max_sweeps=500).set_params(normal=defects, anomaly=jammed)
    assert "slope" in model.to_pymc(line).named_vars and type(ContaminationMixture(defects)) is ContaminationMixture
    assert model.set_params(normal=Gaussian(), anomaly=None).fit(line).probability_[:10].min() > 0.9
