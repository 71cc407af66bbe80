"""Bayesian models of normal rows, of responses given covariates, of contaminated tables, and of extremes."""

from bayesad.models.contamination import ContaminationMixture
from bayesad.models.extremes import analyse_extremes
from bayesad.models.maxima import GeneralizedExtremeValue
from bayesad.models.mixtures import Gaussian, GaussianMixture, StudentMixture
from bayesad.models.pareto import GeneralizedPareto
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
