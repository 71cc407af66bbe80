"""The posterior of a mixture, by Gibbs sampling."""
