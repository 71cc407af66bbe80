"""
Flagging biopsies
=================

Flag biopsies when a miss costs ten times a false alarm, then learn from ten reviewed ones.

The data are real, and bundled with scikit-learn; see breast_cancer.py. Writes clinical_report.html.
"""

from breast_cancer import biopsies
from matplotlib import pyplot

from bayesad import Detector
from bayesad.reports import plot_decision, plot_probabilities

COSTS = (10, 1)

table = biopsies()
truth = table.pop("malignant")
found = Detector().fit(table).assess()
print(found)
print(found.explain(found.table["score"].idxmax()).head(3))
print("Without labels:", found.evaluate(truth, costs=COSTS).headline())

reviewed = found.to_review(10)
found = Detector().fit(table, labels=truth[reviewed]).assess()
print("With ten labels, on the other rows:", found.evaluate(truth.drop(reviewed), costs=COSTS).headline())
found.report("clinical_report.html", costs=COSTS)

_, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot_decision(found, ax=left)
plot_probabilities(found, ax=right)
