"""
Scratches in photographs
========================

Find scratches on crops of a photograph by danielbuechele (CC BY 2.0), which scikit-learn bundles.
Writes photographs.html and this picture.

It downloads a pretrained model: ``uv run --extra semantic python examples/photographs.py``

.. image:: /images/photographs.png
"""

# sphinx_gallery_thumbnail_path = "images/photographs.png"

import numpy as np
from matplotlib import pyplot
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

from bayesad import Detector
from bayesad.reports import plot_photograph

rng = np.random.default_rng(0)
flower = Image.fromarray(load_sample_image("flower.jpg"))
corners = rng.integers([140, 60], [180, 100], (72, 2)).tolist()
shots = [flower.rotate(rng.normal(0, 8)).crop((x, y, x + 300, y + 300)) for x, y in corners]
for shot in shots[-2:]:
    x, y = rng.integers(60, 200, 2)
    ImageDraw.Draw(shot).line([x, y, x + 45, y + 25], "black", 3)

found = Detector(clean=True, embedding="facebook/dinov2-small").fit(shots[:60]).assess(shots[60:])
print(found)
found.report("photographs.html")

_, axes = pyplot.subplots(2, figsize=(6, 4.6), layout="constrained")
for ax, row in zip(axes, [10, 11], strict=True):
    plot_photograph(found, row, ax)
pyplot.savefig("photographs.png", dpi=110)
