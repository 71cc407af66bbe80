"""
Odd maintenance notes
=====================

Find the odd ones among simulated maintenance notes, with no download. Writes notes.html.
"""

import numpy as np
import pandas as pd

from bayesad import Detector
from bayesad.reports import plot_probabilities

rng = np.random.default_rng(0)
work = rng.choice(["Replaced", "Cleaned", "Checked", "Greased", "Tightened"], 500)
part = rng.choice(["filter", "belt", "valve", "bearing", "seal", "coupling"], 500)
end = rng.choice(["as planned", "and restarted it", "with no fault found", "during the weekly round"], 500)
jobs = pd.DataFrame(
    {
        "note": [f"{a} the {b} on pump {rng.integers(1, 30)} {c}" for a, b, c in zip(work, part, end, strict=True)],
        "minutes": rng.lognormal(3.4, 0.3, 500).round(),
    }
)
jobs.loc[40, "note"] = "Bypassed the pressure switch to keep pump 7 running"
jobs.loc[310, "minutes"] = 900

# To judge the meaning too, add embedding="sentence-transformers/all-MiniLM-L6-v2".
found = Detector(roles={"note": "text"}).fit(jobs).assess()
print(found.table.loc[found.table["flag"], ["probability", "reason"]].to_string())
found.report("notes.html")

plot_probabilities(found)
