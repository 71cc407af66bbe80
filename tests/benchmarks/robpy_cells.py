# /// script
# dependencies = ["robpy==0.0.6", "numpy<2.4", "pandas"]
# ///
"""The cells that DDC and cellMCD flag in each table of an npz file. robpy needs its own, older scikit-learn."""

import sys
import warnings

import numpy as np
import pandas as pd
from robpy.covariance.cellmcd import CellMCD
from robpy.outliers.ddc import DDC

warnings.simplefilter("ignore")
with np.load(sys.argv[1]) as tables:
    flags = {
        name: [np.asarray(DDC().fit(pd.DataFrame(own)).cellwise_outliers_, bool), CellMCD().fit(own).W == 0]
        for name, own in tables.items()
    }
np.savez(sys.argv[2], **flags)
