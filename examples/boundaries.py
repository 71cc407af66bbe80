"""
Six methods' boundaries
=======================

Draw several methods' boundaries around two simulated moons. Writes boundaries.png.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from sklearn.datasets import make_moons

from bayesad.diagnostics import compare_methods
from bayesad.reports import plot_boundaries

good, new = (pd.DataFrame(make_moons(n, noise=0.07, random_state=n)[0], columns=["x", "y"]) for n in (600, 200))
new.iloc[:20] = np.random.default_rng(0).uniform([-1.5, -1], [2.5, 1.5], (20, 2))

methods = ["auto", "hotelling", "knn", "lof", "ocsvm", "hopfield"]
comparison = compare_methods(new, methods, reference=good, labels=np.arange(200) < 20)
print(comparison)
plot_boundaries(comparison)
pyplot.savefig("boundaries.png", dpi=70)
