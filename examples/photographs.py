"""Find scratches on crops of a photograph that scikit-learn bundles. Writes photographs.html.

It downloads a pretrained model: uv run --extra semantic python examples/photographs.py
"""

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

from bayesad import Detector

rng = np.random.default_rng(0)
flower = Image.fromarray(load_sample_image("flower.jpg"))
corners = rng.integers([140, 60], [180, 100], (72, 2))
shots = [flower.rotate(rng.normal(0, 8)).crop((x, y, x + 300, y + 300)) for x, y in corners]
for shot in shots[-2:]:
    x, y = rng.integers(60, 200, 2)
    ImageDraw.Draw(shot).line([x, y, x + 45, y + 25], "black", 3)

found = Detector(clean=True, embedding="facebook/dinov2-small").fit(shots[:60]).assess(shots[60:])
print(found)
found.report("photographs.html")
