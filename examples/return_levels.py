"""
Return levels
=============

Estimate the 10- and 100-year daily rainfall from 40 simulated years. Writes rain.html.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

from bayesad.models import analyse_extremes
from bayesad.reports import plot_quantiles, plot_return_levels

rng = np.random.default_rng(0)
days = pd.date_range("1985-01-01", "2024-12-31")
rain = pd.DataFrame({"day": days, "mm": 60 * rng.pareto(10, len(days)) * (rng.random(len(days)) < 0.4)})

extremes = analyse_extremes(rain)
print(extremes.return_levels([10, 100]).round(0))
extremes.report("rain.html")

_, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot_return_levels(extremes, ax=left)
plot_quantiles(extremes, ax=right)
