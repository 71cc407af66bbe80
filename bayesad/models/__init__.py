"""Bayesian models of normal rows, of responses given covariates, of contaminated tables, and of extremes."""

from bayesad.models.extreme_values.analysis import analyse_extremes
from bayesad.models.extreme_values.maxima import GeneralizedExtremeValue
from bayesad.models.extreme_values.pareto import GeneralizedPareto
from bayesad.models.mixture.contamination import ContaminationMixture
from bayesad.models.mixture.mixtures import Gaussian, GaussianMixture, StudentMixture
from bayesad.models.priors import Prior
from bayesad.models.regression import Regression

__all__ = [
    "ContaminationMixture",
    "Gaussian",
    "GaussianMixture",
    "GeneralizedExtremeValue",
    "GeneralizedPareto",
    "Prior",
    "Regression",
    "StudentMixture",
    "analyse_extremes",
]
