"""
Choosing a mixture
==================

Choose a model for petal lengths. The data are Fisher's irises, bundled with scikit-learn.

Writes selection.html and selection.tex.
"""

from pathlib import Path

from matplotlib import pyplot
from sklearn.datasets import load_iris

from bayesad.diagnostics import select_model
from bayesad.reports import plot_criterion, plot_density

selection = select_model(load_iris(as_frame=True).data[["petal length (cm)"]], components=[1, 2, 3])
print(selection.sentence, selection.to_markdown(6), sep="\n\n")
selection.report("selection.html")
Path("selection.tex").write_text(selection.to_latex())

_, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot_density(selection, ax=left)
plot_criterion(selection, ax=right)
