"""A limit that is given as false events in a stretch of time."""

import re

from bayesad.errors import InputError
from bayesad.files.parsing.dates import DAY
from bayesad.streams.clock import Clock

SECONDS = {
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": DAY,
    "week": 7 * DAY,
    "month": 30.44 * DAY,
    "year": 365.25 * DAY,
}
_RATE = re.compile(
    rf"\s*(\d+\.?\d*)\s*(?:/|per|an?|in|every)\s*(\d+\.?\d*)?\s*({'|'.join(SECONDS)}|row|cycle)s?\s*", re.I
)


def events_per_row(false_events: str, clock: Clock) -> float:
    """Parse a rate such as "1/month" or "1/370 rows", and return it per row of the reference's clock."""
    match = _RATE.fullmatch(str(false_events))
    if not match or not float(match[1]) * float(match[2] or 1):
        raise InputError(
            f"false_events is a count in a stretch of time, such as '1/month', '2/week' or '1/370 rows', not "
            f"{false_events!r}."
        )
    rate = float(match[1]) / float(match[2] or 1)
    unit = match[3].lower()
    if unit in SECONDS and not clock.is_calendar:
        raise InputError(
            f"false_events={false_events!r} needs a reference with dates or times. Give it in rows, as in '1/1000 "
            f"rows'."
        )
    return rate * clock.step / SECONDS[unit] if unit in SECONDS else rate
