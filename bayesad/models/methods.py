"""The Methods paragraph of a paper, made from what a fitted model really did."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from bayesad.stats.sampling.convergence import CHAINS, MAX_R_HAT, MIN_ESS, Convergence


class Source(NamedTuple):
    """A publication, as it is cited in a sentence and as it is listed."""

    citation: str
    reference: str


SOURCES = {
    "glm": Source(
        "McCullagh and Nelder, 1989",
        "McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, second edition. Chapman and Hall.",
    ),
    "meta-analysis": Source(
        "Higgins et al., 2009",
        "Higgins, J. P. T., Thompson, S. G. and Spiegelhalter, D. J. (2009). A re-evaluation of random-effects "
        "meta-analysis. Journal of the Royal Statistical Society A 172, 137-159.",
    ),
    "two groups": Source(
        "Efron, 2008",
        "Efron, B. (2008). Microarrays, empirical Bayes and the two-groups model. Statistical Science 23, 1-22.",
    ),
    "leverage": Source(
        "Rousseeuw and van Zomeren, 1990",
        "Rousseeuw, P. J. and van Zomeren, B. C. (1990). Unmasking multivariate outliers and leverage points. Journal "
        "of the American Statistical Association 85, 633-639.",
    ),
    "extremes": Source(
        "Coles, 2001", "Coles, S. (2001). An Introduction to Statistical Modeling of Extreme Values. Springer."
    ),
    "waic": Source(
        "Watanabe, 2010",
        "Watanabe, S. (2010). Asymptotic equivalence of Bayes cross validation and widely applicable information "
        "criterion in singular learning theory. Journal of Machine Learning Research 11, 3571-3594.",
    ),
    "gibbs": Source(
        "Diebolt and Robert, 1994",
        "Diebolt, J. and Robert, C. P. (1994). Estimation of finite mixture distributions through Bayesian sampling. "
        "Journal of the Royal Statistical Society B 56, 363-375.",
    ),
    "metropolis": Source(
        "Cotter et al., 2013",
        "Cotter, S. L., Roberts, G. O., Stuart, A. M. and White, D. (2013). MCMC methods for functions: modifying old "
        "algorithms to make them faster. Statistical Science 28, 424-446.",
    ),
    "nuts": Source(
        "Hoffman and Gelman, 2014",
        "Hoffman, M. D. and Gelman, A. (2014). The No-U-Turn sampler: adaptively setting path lengths in Hamiltonian "
        "Monte Carlo. Journal of Machine Learning Research 15, 1593-1623.",
    ),
    "convergence": Source(
        "Vehtari et al., 2021",
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021). Rank-normalization, folding, "
        "and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16, 667-718.",
    ),
}
_SAMPLERS = {
    "gibbs": "blocked Gibbs sampling",
    "metropolis": "adaptive Metropolis-Hastings with Crank-Nicolson proposals, from an ensemble of walkers",
    "nuts": "the No-U-Turn sampler",
}


class Method(NamedTuple):
    """What was fitted to how many rows, and how.

    `model` is a noun phrase, `priors` has a line for each, and `sources` are keys of `SOURCES`. `sampler` is "gibbs",
    "metropolis", or "exact" for independent draws.
    """

    model: str
    n_rows: int
    priors: list[str]
    sampler: str
    sources: list[str]


def _cited(keys: Sequence[str]) -> str:
    return f" ({'; '.join(SOURCES[key].citation for key in keys)})" if keys else ""


def _sampling(sampler: str, convergence: Convergence, n_draws: int) -> str:
    if sampler == "exact":
        return f"The {n_draws:,} posterior draws are independent, so no test of convergence applies."
    verdict = "met" if convergence.met else "did NOT meet"
    divergences = f", with {convergence.divergences} divergent transitions" if sampler == "nuts" else ""
    return (
        f"The posterior was sampled by {_SAMPLERS[sampler]}{_cited([sampler])}, in {CHAINS} chains of "
        f"{n_draws // CHAINS:,} draws after warm-up. The largest rank-normalised R-hat was {convergence.r_hat:.3f} and "
        f"the smallest bulk effective sample size {convergence.ess:,.0f}{divergences}, which {verdict} the targets of "
        f"{MAX_R_HAT} and {MIN_ESS}{_cited(['convergence'])}."
    )


def methods_text(method: Method, convergence: Convergence, n_draws: int, seed: object, level: float) -> str:
    """Return the paragraph, and after an empty line its references, one to a line."""
    sampler = "nuts" if convergence.sample_stats else method.sampler
    libraries = ["bayesad", "numpy", "scipy", *(["pymc"] if sampler == "nuts" else [])]
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    # A line of priors may go on with an indented table, which a report shows and a paragraph cannot.
    priors = "; ".join(line.splitlines()[0] for line in method.priors)
    seeded = f", with the seed {seed}" if isinstance(seed, int) else ""
    sentences = [
        f"To {method.n_rows:,} observations we fitted {method.model}{_cited(method.sources)}.",
        f"The priors were as follows. {priors[0].upper()}{priors[1:]}.",
        _sampling(sampler, convergence, n_draws),
        f"Estimates are posterior medians with central {100 * level:g}% credible intervals.",
        f"The analysis used {versions} and Python {platform.python_version()}{seeded}.",
    ]
    keys = [*method.sources, *([] if sampler == "exact" else [sampler, "convergence"])]
    references = sorted(SOURCES[key].reference for key in dict.fromkeys(keys))
    return "\n".join([" ".join(sentences), "", *references]).strip()
