"""Write api.md from the docstrings of the public names."""

import inspect
from functools import cached_property
from importlib import import_module
from pathlib import Path

MODULES = ["", ".models", ".classical", ".diagnostics", ".monitoring", ".graphs", ".reports"]
PAGE = Path(__file__).with_name("api.md")


def _call(name: str, function: object) -> str:
    parameters = [
        own.replace(annotation=own.empty)
        for own in inspect.signature(function).parameters.values()
        if own.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _text(thing: object) -> list[str]:
    """The first paragraph as prose, and the rest as it is laid out."""
    summary, _, rest = (inspect.getdoc(thing) or "").partition("\n\n")
    return [summary, *([f"```text\n{rest}\n```"] if rest else [])]


def _members(kind: type) -> list[str]:
    lines = []
    for name, member in inspect.getmembers_static(kind):
        function = (
            member.fget
            if isinstance(member, property)
            else member.func
            if isinstance(member, cached_property)
            else member
        )
        is_ours = inspect.isfunction(function) and function.__module__.startswith("bayesad")
        if is_ours and not name.startswith("_") and (text := inspect.getdoc(getattr(kind, name))):
            heading = _call(name, function) if function is member else name
            lines.append(f"- `{heading}`: " + "\n  ".join(line for line in text.splitlines() if line.strip("- ")))
    return ["\n".join(lines)] if lines else []


def build() -> str:
    parts, seen = (
        ["# API reference", "Built from the docstrings by `docs/build_api.py`. Every command has `--help`."],
        set(),
    )
    for module in (import_module(f"bayesad{suffix}") for suffix in MODULES):
        parts += [f"## {module.__name__}", *_text(module)]
        for name in module.__all__:
            if (thing := getattr(module, name)) in seen:
                continue
            seen.add(thing)
            is_called = inspect.isfunction(thing) or hasattr(thing, "fit") or name == "Prior"
            call = _call(name, thing if inspect.isfunction(thing) else thing.__init__) if is_called else ""
            parts += [f"### {name}", *([f"```text\n{call}\n```"] if call else []), *_text(thing)]
            parts += _members(thing) if inspect.isclass(thing) else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), "utf-8")
