"""Whether the samplers are right, and how fast Gibbs is beside NUTS.

uv run --with nutpie python -m tests.benchmarks.samplers [ranks] [agreement] [components] [coverage] [efficiency]

`selection` needs --data DATA.
"""

import time
from itertools import product

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats
from sklearn.base import clone

from bayesad import models, read_table
from bayesad.diagnostics import select_model
from bayesad.stats.gibbs.chains import GibbsChains, advance
from bayesad.tables.layout import Layout
from tests.benchmarks.running import run_studies
from tests.calibration_by_simulation import SLOW_TRIALS, TRIALS, uniformity_of_ranks, wrong_trial
from tests.support import contaminated


def ranks():
    """Simulation-based calibration: the p-value of uniform ranks."""
    trials = TRIALS | SLOW_TRIALS | {"a wrong update": wrong_trial}
    return {
        name: uniformity_of_ranks(trial, 200 if name in SLOW_TRIALS else 2000, np.random.default_rng(1))
        for name, trial in trials.items()
    }


def agreement(only=None):
    """The largest gap between the two engines' posterior means, in Monte Carlo standard errors."""
    rng = np.random.default_rng(0)
    clusters = rng.standard_t(6, (150, 2)) + 7 * (rng.random((150, 1)) < 0.4)
    holes = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 60).astype(object)
    holes[:5, 0] = np.nan
    holes[holes[:, 1] < -0.8, 1] = "<-0.8"
    cases = {
        "Gaussian": (models.Gaussian(), clusters),
        "Gaussian, hidden cells": (models.Gaussian(), holes),
        "GaussianMixture, diagonal": (models.GaussianMixture(2, "diag"), clusters),
        "StudentMixture": (models.StudentMixture(2), clusters),
        "ContaminationMixture": (models.ContaminationMixture(models.Gaussian()), contaminated(rng, 200, 2, 0.08)[0]),
        "GeneralizedPareto": (models.GeneralizedPareto(0), stats.genpareto(0.2).rvs(100, random_state=rng)),
        "GeneralizedExtremeValue": (models.GeneralizedExtremeValue(), rng.gumbel(size=60)),
    }
    x = rng.normal(size=(90, 2))
    entity = np.arange(90) % 15
    counts = rng.poisson(np.exp(1 + x[:, 0] / 2 + rng.normal(0, 0.5, 15)[entity]) * rng.gamma(4, 1 / 4, 90))
    cases |= {
        "GEV, three largest, trends": (
            models.GeneralizedExtremeValue(10, r=3, effects=["location", "scale"]),
            rng.normal(size=600),
            {"covariate": np.arange(600)},
        ),
        "Regression, entities": (models.Regression("negative_binomial"), x, {"y": counts, "entity": entity}),
        "Regression, contaminated": (
            models.ContaminationMixture(models.Regression("student")),
            x,
            {"y": x[:, 0] + rng.standard_t(2, 90)},
        ),
    }
    remote = x + 9 * (np.arange(90) < 6)[:, None]
    cases |= {
        "tied": (models.GaussianMixture(2, "tied"), clusters),
        "spherical": (models.GaussianMixture(2, "spherical"), clusters),
        "known errors": (
            models.ContaminationMixture(models.Gaussian()),
            rng.standard_t(2, 30),
            {"se": np.full(30, 0.5)},
        ),
        "leverage": (models.ContaminationMixture(models.Regression()), remote, {"y": x[:, 0] + rng.normal(size=90)}),
        "Gumbel": (models.GeneralizedExtremeValue(shape_sd=0), rng.gumbel(size=60)),
        "bounded minima": (models.GeneralizedExtremeValue(tail="lower"), rng.weibull(2, 60)),
    }
    figures = {}
    for name, (model, data, *given) in cases.items():
        if only and name not in only:
            continue
        fits = [own.fit(data, **dict(*given)) for own in (model, clone(model).set_params(engine="nuts"))]
        gaps = []
        for variable in set(fits[0].posterior_["posterior"].data_vars) - {"covariance", "anomaly_sd"}:
            first, second = (
                np.moveaxis(fit.posterior_["posterior"][variable].to_numpy(), [0, 1], [-2, -1]) for fit in fits
            )
            if not np.ptp(first):
                continue
            errors = np.hypot(array_stats.mcse(first), array_stats.mcse(second))
            gaps += list(np.ravel(np.abs(first.mean(axis=(-2, -1)) - second.mean(axis=(-2, -1))) / errors))
        figures[name] = f"{max(gaps):.1f} over {len(gaps)} means; NUTS {fits[1].convergence_}"
    return figures


def components():
    """The share of 100 tables in which WAIC finds K, with three clusters in a row and in a triangle."""
    figures = {}
    for name, layout in {"row": [[0, 0], [1, 0], [2, 0]], "triangle": [[0, 0], [1, 0], [0.5, 0.866]]}.items():
        right = []
        for seed in range(100):
            rng = np.random.default_rng(seed)
            k = seed % 3 + 1
            gap = (3, 5)[seed // 3 % 2]
            rows = gap * np.array(layout)[rng.integers(k, size=300)] + rng.normal(size=(300, 2))
            right.append(models.GaussianMixture().fit(rows).n_components_ == k)
        figures[name] = np.mean(right)
    return figures


def coverage():
    """How often the contamination model's 90% interval holds the true p, and its stated against observed shares."""
    rng = np.random.default_rng(0)
    covered = []
    stated = []
    observed = []
    for rate in rng.uniform(0.01, 0.12, 300):
        rows, is_anomaly = contaminated(rng, 500, 2, rate)
        model = models.ContaminationMixture(models.Gaussian()).fit(rows)
        covered.append(0.05 <= np.mean(model.contamination_ < rate) <= 0.95)
        stated = np.r_[stated, model.probability_]
        observed = np.r_[observed, is_anomaly]
    bins = np.digitize(stated, [0.05, 0.2, 0.5, 0.8])
    return {"covered": np.mean(covered)} | {
        f"stated {stated[bins == own].mean():.3f}": observed[bins == own].mean() for own in range(5)
    }


def _least_ess(weights, means):
    """Of the weights and first means, with the components in order of that mean."""
    order = means[..., 0].argsort(axis=-1)
    traces = np.concatenate([np.take_along_axis(own, order, axis=-1) for own in (weights, means[..., 0])], axis=-1)
    return array_stats.ess(np.moveaxis(traces, -1, 0)).min()


def efficiency():
    """Effective samples per second, warm-up included and compilation left out: 4 chains on 2 cores.

    Ours run as a fit does, until they converge, and only the last run's draws count.
    """
    import nutpie
    import pandas as pd
    import pymc as pm

    figures = {}
    compiled = None
    for name, gap in ("separated", 6), ("overlapping", 2.5):
        rng = np.random.default_rng(0)
        table = pd.DataFrame(
            rng.normal(size=(2000, 5)) + gap * np.outer(rng.integers(3, size=2000), np.ones(5)) / 5**0.5
        )
        encoding = Layout.fit(table, transform=False).judged
        cells = encoding.encode(table)[0]
        mixture = models.GaussianMixture(3)._mixture(3, encoding)
        for _ in range(2):  # The first time compiles.
            start = time.perf_counter()
            chains = GibbsChains(mixture, cells, rng)
            while not (chains.sweeps and chains.convergence.met):
                advance([chains], 2)
        taken = time.perf_counter() - start
        draws = chains.draws
        ours = _least_ess(draws.by_chain(draws.weights), draws.by_chain(draws.means)), taken

        if compiled is None:
            with pm.Model() as model:
                means = pm.Normal("means", 0, 3, shape=(3, 5), initval=np.outer([-0.8, 0, 0.8], np.ones(5)))
                roots = [pm.LKJCholeskyCov(f"root{k}", n=5, eta=2, sd_dist=pm.HalfNormal.dist(1))[0] for k in range(3)]
                parts = [pm.MvNormal.dist(means[k], chol=roots[k]) for k in range(3)]
                pm.Mixture(
                    "rows", pm.Dirichlet("weights", np.full(3, 4.0)), parts, observed=pm.Data("values", cells.values)
                )
            compiled = nutpie.compile_pymc_model(model, jitter_rvs=set())
        start = time.perf_counter()
        posterior = nutpie.sample(
            compiled.with_data(values=cells.values), draws=2000, tune=400, chains=4, cores=2, seed=0, progress_bar=False
        ).posterior
        taken = time.perf_counter() - start
        theirs = _least_ess(posterior["weights"].to_numpy(), posterior["means"].to_numpy()), taken
        for sampler, (size, seconds) in ("ours", ours), ("nutpie", theirs):
            figures[f"{name}, {sampler}"] = f"{size:.0f} effective samples in {seconds:.1f} s"
        figures[f"{name}, ratio"] = ours[0] / ours[1] / (theirs[0] / theirs[1])
    return figures


def selection(data):
    """The choice, the time and the unconverged models, over five seeds."""
    figures = {}
    for name, seed in product(["diabetes", "milk"], range(5)):
        start = time.perf_counter()
        found = select_model(read_table(data / f"mixtures/{name}.csv"), random_state=seed)
        unconverged = f"{(~found.table['converged']).sum()} of {len(found.table)} unconverged"
        figures[f"{name}, seed {seed}"] = f"{found.chosen.name}; {time.perf_counter() - start:.0f} s; {unconverged}"
    return figures


if __name__ == "__main__":
    run_studies(ranks, agreement, components, coverage, efficiency, selection)
