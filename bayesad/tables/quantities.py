"""Quantities that people write in more than one unit, and numbers that were typed with theirs."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

from bayesad.files.parsing.names import words_of


class Unit(NamedTuple):
    """A value v in this unit is `size` × (v − `zero`) in the first unit of its quantity. `spellings` is a pattern."""

    name: str
    spellings: str
    size: float = 1.0
    zero: float = 0.0

    def to(self, other: "Unit", values: Any) -> Any:
        return (values - self.zero) * self.size / other.size + other.zero


class Measure(NamedTuple):
    """What a column holds if its name has one of the `words`. Adults' median lies in `usual`, in the first unit."""

    words: set[str]
    usual: tuple[float, float]
    units: tuple[Unit, ...]


INCH = Unit("inches", r"in|inch(es)?|\"|''|″|”|’’", 2.54)
FOOT = Unit("feet", r"ft|f(ee|oo)t|'|′|’", 30.48)
POUND = Unit("lb", r"lbs?|pounds?", 0.45359237)
STONE = Unit("stone", r"st|stones?", 6.35029318)
GRAM = Unit("g", r"g|grams?", 1e-3)
LENGTHS = (
    Unit("cm", r"cms?|centimet(er|re)s?"),
    Unit("metres", r"m|met(er|re)s?", 100),
    INCH,
    FOOT,
    Unit("mm", "mm", 0.1),
)
MASSES = (
    Unit("kg", r"kgs?|kilo(gram)?s?"),
    POUND,
    STONE,
    GRAM,
    Unit("mg", "mg", 1e-6),
    Unit("oz", "oz", POUND.size / 16),
)
TEMPERATURES = (Unit("°C", r"°? ?c"), Unit("°F", r"°? ?f", 5 / 9, 32))
DURATIONS = (
    Unit("days", r"d|days?"),
    Unit("minutes", r"min(ute)?s?", 1 / 1440),
    Unit("hours", r"h|hrs?|hours?", 1 / 24),
    Unit("weeks", r"w|wks?|weeks?", 7),
    Unit("months", r"mo|months?", 365.25 / 12),
    Unit("years", r"y|yrs?|years?", 365.25),
)
MILLIMOLAR = Unit("mmol/L", "mmol/l")
MICROMOLAR = Unit("µmol/L", "[uµμ]mol/l")
MEASURES = (
    Measure({"height", "ht", "stature"}, (145, 195), LENGTHS[:4]),
    Measure({"weight", "wt", "bodyweight"}, (48, 104), MASSES[:4]),
    Measure({"temperature", "temp"}, (35.5, 39), TEMPERATURES),
    Measure({"glucose", "gluc", "glu"}, (4, 12), (MILLIMOLAR, Unit("mg/dL", "mg/dl", 1 / 18.016))),
    Measure({"cholesterol", "chol", "ldl", "hdl"}, (0.8, 8), (MILLIMOLAR, Unit("mg/dL", "mg/dl", 1 / 38.67))),
    Measure({"creatinine", "creat", "crea"}, (45, 200), (MICROMOLAR, Unit("mg/dL", "mg/dl", 88.4))),
    Measure({"bilirubin", "bili", "bil"}, (5, 40), (MICROMOLAR, Unit("mg/dL", "mg/dl", 17.1))),
    Measure({"haemoglobin", "hemoglobin", "hb", "hgb"}, (9, 17), (Unit("g/dL", "g/dl"), Unit("g/L", "g/l", 0.1))),
)
# The unit of a second number that has none, as in 5'7.
_NEXT_UNIT = {FOOT: INCH, STONE: POUND}
_NUMBER = r"\d+(?:[.,]\d+)?"
_TYPED = re.compile(rf"(-?{_NUMBER}) ?([^\d\s.,+*-]\D*?)(?:,? ?(?:and )?({_NUMBER}) ?(\D*))?\.?")


def measure_of(name: Hashable, median: float) -> tuple[Measure, Unit] | None:
    """Return what a column measures and the unit that most of it is in, if its name and its median tell both."""
    for measure in MEASURES:
        if not measure.words.isdisjoint(words_of(name)):
            low, high = measure.usual
            for unit in measure.units:
                if low <= unit.to(measure.units[0], median) <= high:
                    return measure, unit
    return None


def unit_by_factor(name: Hashable, median: float, factor: float) -> str:
    """Name the unit in which a column with this median would be written `factor` times as large, or return ""."""
    if known := measure_of(name, median):
        for unit in known[0].units:
            if abs(known[1].to(unit, median) / median / factor - 1) < 0.01:
                return unit.name
    return ""


def _spelt(spelling: str, units: tuple[Unit, ...]) -> Unit | None:
    return next((unit for unit in units if re.fullmatch(unit.spellings, spelling.strip(" ."))), None)


class Typed(NamedTuple):
    """A number that was typed with a unit, and its `values` in each unit that its column may be in."""

    number: float
    unit: str
    values: list[float]


def read_typed(text: str, column: Hashable, median: float) -> Typed | None:
    """Read a cell such as 165cm or 5 ft 7. A unit that is not known is taken to be the column's own.

    The column's name and `median` may tell which unit it is in.
    """
    if not (match := _TYPED.fullmatch(text.lower())):
        return None
    first, spelling, second, second_spelling = match.groups()
    number = float(first.replace(",", "."))
    named = [measure.units for measure in MEASURES if not measure.words.isdisjoint(words_of(column))]
    for units in LENGTHS, MASSES, TEMPERATURES, DURATIONS, *named:
        if not (unit := _spelt(spelling, units)):
            continue
        name = unit.name
        if second:
            smaller = _spelt(second_spelling, units) if second_spelling else _NEXT_UNIT.get(unit)
            if not smaller:
                return None
            number += smaller.to(unit, float(second.replace(",", ".")))
            name += f" and {smaller.name}"
        in_header = _spelt(re.split(r"[(\[ _]", str(column).lower().strip(" )]"))[-1], units)
        known = measure_of(column, median)
        own = in_header or (known[1] if known and known[1] in units else None)
        return Typed(number, name, [unit.to(candidate, number) for candidate in ([own] if own else units)])
    return None if second else Typed(number, "", [number])
