"""
An invented site in a trial
===========================

Check the laboratory results of a simulated trial, which has one slip and one invented site. Writes trial.csv and
trial.html.
"""

import numpy as np
import pandas as pd

from bayesad import Detector
from bayesad.reports import plot_funnel

rng = np.random.default_rng(0)
tests = pd.DataFrame(
    {"unit": ["g/dL", "U/L", "mg/dL", "fL"], "centre": [4, 20, 1.1, 90], "spread": [0.07, 0.4, 0.2, 0.06]},
    pd.Index(["ALB", "ALT", "CREAT", "MCV"], name="test"),
)
patient, week = np.divmod(np.arange(150 * 5), 5)
site = 101 + patient % 8
z = 0.9 * rng.normal(size=(150, len(tests)))[patient] + 0.4 * rng.normal(size=(len(patient), len(tests)))
z[site == 105] /= 4
visits = pd.DataFrame(np.exp(z * tests["spread"].to_numpy()) * tests["centre"].to_numpy(), columns=tests.index).round(2)
visits = visits.assign(site_id=site, patient=[f"P{number:03}" for number in patient], week=4 * week)
results = visits.melt(["site_id", "patient", "week"]).join(tests["unit"], on="test")
results.loc[760, "value"] *= 10
results.round(2).to_csv("trial.csv", index=False)

found = Detector(rules=["value > 0"]).fit(results).assess()
print(*found.findings, sep="\n")
print(results.join(found.table[["probability", "reason"]])[found.table["flag"]].to_string())
print(found.by("site_id").head(3).to_string())
found.report("trial.html")

plot_funnel(found, "site_id")
