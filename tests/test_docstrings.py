"""Every public docstring is valid numpydoc, states the signature's defaults, and has examples that run."""

import doctest
import inspect
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Protocol

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString, get_doc_object
from numpydoc.validate import validate

from bayesad.scorers import registry
from tests.support import public_modules


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("bayesad")


def bases(kind):
    return [base for base in getattr(kind, "__mro__", ())[1:] if is_ours(base)]


def members(kind):
    """The public methods and properties that a class defines. An override without a docstring has its base's."""
    for name, member in vars(kind).items():
        function = next((getattr(member, own) for own in ("fget", "func", "__func__") if hasattr(member, own)), member)
        is_public = not name.startswith("_") and inspect.isfunction(function) and is_ours(function)
        if is_public and (function.__doc__ or not any(name in vars(base) for base in bases(kind))):
            yield name, member


EXPORTED = {name: getattr(module, name) for module in public_modules() for name in module.__all__}
LISTED = EXPORTED | {base.__name__: base for thing in EXPORTED.values() for base in bases(thing)}
PUBLIC = LISTED | {
    f"{owner}.{name}": member if isinstance(member, property | cached_property) else getattr(kind, name)
    for owner, kind in LISTED.items()
    if inspect.isclass(kind)
    for name, member in members(kind)
}

# Mere style for us: a summary may be all that there is to say (ES01), related names go in the text (SA01), and the
# examples for methods, properties and base classes are those of the exported class (EX01, on those only).
STYLE = {"ES01", "SA01"}


def misstated_defaults(thing, doc):
    stated = {entry.name: entry.type.partition(", default=")[2] for entry in doc["Parameters"]}
    names = vars(inspect.getmodule(thing)) | {"empty": inspect.Parameter.empty} if stated else {}
    return [
        name
        for name, own in (inspect.signature(thing).parameters.items() if stated else ())
        if name in stated and own.default != eval(stated[name] or "empty", names)
    ]


def faults(thing, needs_example=False):
    """Numpydoc's findings by code, and ours for what it does not look at."""
    if not thing.__doc__:
        return {"GL08": "There is no docstring."}
    doc = NumpyDocString(inspect.cleandoc(thing.__doc__))
    found = dict(validate(get_doc_object(thing))["errors"])
    if inspect.isclass(thing) and not doc["Parameters"] and (is_dataclass(thing) or Protocol in thing.__bases__):
        # Nobody calls the constructor of a result or of a protocol, so its fields must be Attributes instead.
        described = {name for entry in doc["Attributes"] for name in entry.name.split(", ")}
        found["PR01"] = [own.name for own in fields(thing) if own.name not in described] if is_dataclass(thing) else []
    found["attributes"] = [entry.name for entry in doc["Attributes"] if not (entry.type and entry.desc)]
    found["defaults"] = misstated_defaults(thing, doc)
    ignored = STYLE if needs_example else STYLE | {"EX01"}
    return {code: fault for code, fault in found.items() if fault and code not in ignored}


def failures(thing):
    """What doctest reports of the examples, or "" if they pass."""
    test = doctest.DocTestParser().get_doctest(thing.__doc__, {"__name__": "__main__"}, thing.__name__, None, 0)
    reports = []
    doctest.DocTestRunner(verbose=False).run(test, out=reports.append)
    return "".join(reports)


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    methods = dict(registry.METHODS)
    yield tmp_path
    pyplot.close("all")
    registry.METHODS.clear()
    registry.METHODS.update(methods)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_is_valid(name):
    assert faults(PUBLIC[name], needs_example=name in EXPORTED) == {}


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")])
def test_the_examples_run(name, sandbox):
    assert not (report := failures(PUBLIC[name])), report
    assert list(sandbox.iterdir()) == []


def test_exported_names_and_inherited_members_are_among_those_checked():
    assert {*EXPORTED, "DensityModel.waic", "TailModel.return_level", "Diagnostic.of", "Watched.table"} <= set(PUBLIC)


def test_faulty_docstrings_are_caught():
    def scale(x, factor=2, offset=0):
        """Scale a number.

        Parameters
        ----------
        x : the description in the type's place
        factor : int, default=3
            The factor.
        """
        return factor * x + offset

    @dataclass
    class Result:
        """A result.

        Attributes
        ----------
        value : the description in the type's place
        """

        value: float
        error: float

    assert set(faults(scale, needs_example=True)) == {"PR01", "PR07", "RT01", "EX01", "defaults"}
    assert faults(Result) == {"PR01": ["error"], "attributes": ["value"]}
    assert set(faults(lambda: None)) == {"GL08"}


def test_a_wrong_example_is_caught():
    def add():
        """Add.

        >>> 1 + 1
        3
        """

    assert "Expected:\n    3\nGot:\n    2" in failures(add)
