"""The exception and warnings that users can catch."""


class InputError(ValueError):
    """The data or a setting cannot be used. The message gives the cause and the remedy."""


class DataWarning(UserWarning):
    """Part of the data was set aside. The message says which part."""


class ConvergenceWarning(UserWarning):
    """A sampler stopped before it met its R-hat and effective sample size targets."""
