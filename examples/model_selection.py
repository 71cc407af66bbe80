"""Choose a model for petal lengths. The data are Fisher's irises, bundled with scikit-learn.

Writes selection.html and selection.tex.
"""

from pathlib import Path

from sklearn.datasets import load_iris

from bayesad.diagnostics import select_model

selection = select_model(load_iris(as_frame=True).data[["petal length (cm)"]], components=[1, 2, 3])
print(selection.sentence, selection.to_markdown(6), sep="\n\n")
selection.report("selection.html")
Path("selection.tex").write_text(selection.to_latex())
