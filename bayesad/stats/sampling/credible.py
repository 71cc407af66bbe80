"""The level of credible intervals."""

from bayesad.errors import require_share

LEVEL = 0.9


def credible_quantiles(level: float = LEVEL) -> tuple[float, float]:
    """Return the shares at the ends of a central interval that holds `level` of a posterior."""
    require_share("level", level)
    return (1 - level) / 2, (1 + level) / 2
