"""
The contamination model
=======================

Fit the contamination model, inspect it with ArviZ, and check what the prior does. The data are simulated.
"""

import arviz as az
import numpy as np
import pandas as pd

from bayesad.diagnostics import evaluate, prior_sensitivity
from bayesad.models import ContaminationMixture, Gaussian

rng = np.random.default_rng(1)
is_anomaly = rng.random(400) < 0.06
rows = rng.multivariate_normal([70, 120], [[64, 50], [50, 100]], 400)
rows[is_anomaly] += rng.normal(0, 45, (is_anomaly.sum(), 2))
table = pd.DataFrame(rows, columns=["pulse", "pressure"])

model = ContaminationMixture(Gaussian()).fit(table, log_likelihood=True)
print(model)
print(f"True share of anomalies: {is_anomaly.mean():.3f}")
print(az.summary(model.posterior_, var_names=["p", "mean", "sd"]))
print(evaluate(is_anomaly, model.probability_))
print(prior_sensitivity(model, table).round(3).to_string())

az.plot_prior_posterior(model.posterior_, var_names=["p"])
