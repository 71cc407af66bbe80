"""A mixture's draws, with named dimensions and in the user's units."""

import numpy as np

from bayesad.stats.gibbs.draws import Draws
from bayesad.tables.encoding import Encoding

# ArviZ's psense_summary fails on a dimension that is called "component".
DIMENSIONS = {
    "weights": ["mixture_component"],
    "mean": ["mixture_component", "column"],
    "sd": ["mixture_component", "column"],
    "covariance": ["mixture_component", "column", "column_2"],
    "anomaly_mean": ["column"],
    "anomaly_sd": ["column"],
}


def parameters_of(draws: Draws, encoding: Encoding) -> dict[str, np.ndarray]:
    """Return the draws by name, in the table's units.

    For a transformed column, `mean` is the median, and the spreads are linearised at it.
    """
    k = draws.n_normal
    means = encoding.scaling.backward(draws.means)
    units = np.exp(-encoding.scaling.log_jacobian(means))
    covariances = draws.covariances * units[..., None] * units[..., None, :]
    deviations = np.sqrt(np.diagonal(covariances, axis1=2, axis2=3))
    named = {"mean": means[:, :k], "sd": deviations[:, :k], "covariance": covariances[:, :k]}
    if k > 1:
        named = {"weights": draws.normal_only().weights} | named
    if np.isfinite(draws.dofs[0, 0]):
        named["dof"] = draws.dofs[:, 0]
    if draws.weights.shape[1] > k:
        anomalies = {"anomaly_mean": means[:, k], "anomaly_sd": deviations[:, k], "anomaly_dof": draws.dofs[:, k]}
        named = {"p": draws.rates} | named | anomalies
    return named
