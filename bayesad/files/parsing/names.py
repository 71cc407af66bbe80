"""What a column's name says about its cells."""

import re
from collections.abc import Hashable

_PEOPLE = {"patient", "subject", "subj", "usubj", "pat", "pt", "participant", "person", "customer", "client", "user"}
_PEOPLE |= {"member", "employee", "student", "donor", "guardian", "mother", "father"}
_CONTACT = {"email", "mail", "phone", "telephone", "tel", "mobile", "fax", "address", "surname", "initials", "username"}
_CONTACT |= {"firstname", "lastname", "fullname", "forename", "iban", "passport"}
_NAME_PARTS = {"name", "first", "last", "full", "given", "family", "middle", "e", "home", "work", "contact"}
_KEYS = {"id", "uid", "uuid", "guid", "mrn", "ssn", "identifier", "barcode", "accession", "rownames"}
# These name an identifier only together or alone, since "index" or "number" can end the name of a measurement.
_SERIALS = {"no", "nr", "num", "number", "index", "idx", "key", "code", "serial", "row", "unnamed", "name", "obs"}
_SERIALS |= _PEOPLE | {"sample", "specimen", "record", "case", "order", "part", "item", "account", "node"}
_GROUPS = {"subgroup", "batch", "lot", "run", "sample"}
_ENDS_OF_EDGES = {"source", "target", "from", "to", "src", "dst"}
# These things form a fixed set, so their codes are categories. A batch or an order, by contrast, is new each time.
_LASTING = {"site", "centre", "center", "item", "test", "ward", "lab", "machine", "line", "type", "product", "store"}
_LASTING |= {"station", "region", "plant", "dept", "department", "hospital", "category", "arm", "country", "sensor"}
_ORDINARY_ID_WORD = re.compile(
    r".*(acid|[aeiou]id|lipid|humid|solid|valid|rid|rapid|covid|bid|mid|rigid|viscid|chlorid)"
)
_CALENDAR = {"timestamp", "date", "datetime", "epoch"}
_TIMES = _CALENDAR | {"time", "day", "year", "ts", "t"}
_TIME_UNITS = {"s", "sec", "seconds", "ms", "min", "minutes", "h", "hr", "hours", "days"}
_TIME_UNITS |= {"elapsed", "utc", "stamp", "in"}
_MACHINES = {"machine", "engine", "unit", "device", "asset", "turbine", "pump", "vehicle", "batch", "animal"}
_SITES = {"site", "centre", "center", "hospital", "clinic", "laboratory", "lab", "provider", "prov", "hosp"}
_SITES |= {"facility", "practice", "ward"}
_NUMBERING = {"id", "no", "nr", "num", "number", "code", "cd", "name"}
_OCCASIONS = {"visit", "visitnum", "cycle", "week", "month", "period", "wave", "round", "step", "occasion", "hour"}
_DURATIONS = {"days", "hours", "minutes", "weeks", "months", "years", "time", "exposure"}
_DENOMINATORS = {"size", "inspected", "denominator", "trials", "exposure", "tested", "checked", "sampled", "total"}
_DENOMINATORS |= {"admissions", "discharges", "operations", "procedures"}
# With a duration, these name an exposure, as in "bed days".
_EXPOSED = {"bed", "patient", "person", "man", "catheter", "line", "ventilator", "device", "machine", "operating"}
_DIRECTIONS = {"direction", "dir", "heading", "azimuth", "winddir", "wdir", "yaw"}
# One of these words beside a direction makes another quantity of it, as in "yaw rate".
_NOT_DIRECTIONS = {"rate", "speed", "error", "std", "temp", "temperature"}
# These match the column names of a long table, including those of CDISC, OMOP and MIMIC, with the spaces removed.
_TEST = (
    r"(lab)?(test|analyte|param(eter)?|variable|item|tag|sensor|metric|measure(ment)?|assay|component|signal|channel"
)
_TEST += r"|loinc|observation|series)(concept)?(name|code|cd|id|type|label)?|name|label|code|\w\wtest(cd)?"
_RESULT = r"(lab|test|numeric)?(result|value|val|reading)(value|num|numeric|asnumber)?|aval|\w\w(orres|stres[nc])"
_UNIT = r"(result|value|lab|test)?(units?|uom)(ofmeasure|sourcevalue|conceptid|name|code)?|avalu|\w\w(orresu|stresu)"


def words_of(name: Hashable) -> list[str]:
    """Split a name into lower-case words. A final "id" counts as a word, as in SITEID, but not as in "lipid"."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower())
    last = words[-1] if words else ""
    if (numbered := re.fullmatch(r"(.+?)(no|nr|num|number|code)", last)) and numbered[1] in _SITES:
        return [*words[:-1], *numbered.groups()]
    is_known = last[:-2] in _SERIALS | _LASTING | _GROUPS | {"device", "study", "visit"}
    if last.endswith("id") and last not in _KEYS and (is_known or not _ORDINARY_ID_WORD.fullmatch(last)):
        return [*words[:-1], last[:-2], "id"]
    return words


def _is_made_of(name: Hashable, vocabulary: set[str]) -> bool:
    return bool(words := words_of(name)) and vocabulary.issuperset(words)


def is_key(name: Hashable) -> bool:
    words = words_of(name)
    ends_in_key = not _KEYS.isdisjoint(words[-1:])
    return ends_in_key or (words[:1] == ["id"] and _is_made_of(name, _KEYS | _SERIALS))


def is_serial(name: Hashable) -> bool:
    return _is_made_of(name, _SERIALS | _GROUPS | _KEYS)


def is_group(name: Hashable) -> bool:
    return is_serial(name) and not _GROUPS.isdisjoint(words_of(name))


def is_category_code(name: Hashable) -> bool:
    """Whether the name is that of a code for a fixed set of things, such as "site id" or "diagnosis code"."""
    stem, last = ["", "", *words_of(name)][-2:]
    is_code = last in ("id", "code", "cd") and (stem in _LASTING or (last != "id" and not is_serial(name)))
    return is_code or is_site(name)


def is_personal(name: Hashable) -> bool:
    """Whether the cells say who a row is about, as a name or a telephone number does."""
    words = set(words_of(name))
    is_who = _is_made_of(name, _PEOPLE | _CONTACT | _NAME_PARTS | _KEYS | {"no", "nr", "num", "number", "code"})
    return is_who and bool(words & (_PEOPLE | _CONTACT | {"name"}))


def may_be_label(name: Hashable) -> bool:
    """Whether numerals under this name may be labels, whose spelling matters."""
    return is_key(name) or is_serial(name) or is_personal(name) or _is_made_of(name, _ENDS_OF_EDGES)


def is_calendar(name: Hashable) -> bool:
    return not _CALENDAR.isdisjoint(words_of(name)[-1:])


def is_time(name: Hashable) -> bool:
    """Whether it names when a row was taken, as "time (s)" does, and not a duration such as "cycle time"."""
    return _is_made_of(name, _TIMES | _TIME_UNITS) and not _TIMES.isdisjoint(words_of(name))


def mentions_time(name: Hashable) -> bool:
    return not _TIMES.isdisjoint(words_of(name))


def is_birth_date(name: Hashable) -> bool:
    return bool(re.search(r"birth|dob|born|brth|geb", str(name), re.I))


def _stems(name: Hashable) -> set[str]:
    """Return the words of a name, apart from those such as "id" or "number"."""
    return set(words_of(name)) - _NUMBERING


def is_entity(name: Hashable) -> bool:
    """Whether it names a person or a machine, of which there may be several rows."""
    return len(_stems(name)) == 1 and _stems(name) <= _PEOPLE | _MACHINES


def entity_noun(name: Hashable) -> str:
    """The word for one of a column's entities."""
    if is_entity(name):
        stem = next(iter(_stems(name)))
    elif is_personal(name) or "mrn" in _stems(name):
        stem = "patient"
    else:
        return str(name)
    return {"usubj": "subject", "subj": "subject", "pat": "patient", "pt": "patient"}.get(stem, stem)


def is_site(name: Hashable) -> bool:
    return len(_stems(name)) == 1 and _stems(name) <= _SITES


def is_denominator(name: Hashable) -> bool:
    """Whether it may hold the items inspected, or the exposure, behind each count."""
    is_exposure = mentions_duration(name) and not _EXPOSED.isdisjoint(words_of(name)) and not is_waiting_time(name)
    return is_exposure or not _DENOMINATORS.isdisjoint(words_of(name)) or str(name).strip() in ("n", "N")


def mentions_duration(name: Hashable) -> bool:
    return not _DURATIONS.isdisjoint(words_of(name))


def is_waiting_time(name: Hashable) -> bool:
    """Whether it names the gap between events, as "days between falls" does."""
    return not {"between", "since", "interarrival"}.isdisjoint(words_of(name))


def is_counter(name: Hashable) -> bool:
    """Whether it is named for an entity's visits or cycles, and not for a length of time."""
    return len(_stems(name)) == 1 and _stems(name) <= _OCCASIONS


def is_occasion(name: Hashable) -> bool:
    """Whether it may put an entity's rows in order."""
    return is_time(name) or (len(_stems(name)) == 1 and _stems(name) <= _OCCASIONS | _DURATIONS - {"exposure"})


def is_test(name: Hashable) -> bool:
    return bool(re.fullmatch(_TEST, "".join(words_of(name))))


def is_result(name: Hashable) -> bool:
    return bool(re.fullmatch(_RESULT, "".join(words_of(name))))


def is_unit(name: Hashable) -> bool:
    return bool(re.fullmatch(_UNIT, "".join(words_of(name))))


def is_direction(name: Hashable) -> bool:
    words = words_of(name)
    return not _DIRECTIONS.isdisjoint(words) and _NOT_DIRECTIONS.isdisjoint(words)


def is_in_degrees(name: Hashable) -> bool:
    return "°" in str(name) or not {"deg", "degrees"}.isdisjoint(words_of(name))


def may_be_direction(name: Hashable) -> bool:
    return is_in_degrees(name) or not {"angle", "bearing", "phase", "course", "wd", "aspect"}.isdisjoint(words_of(name))
