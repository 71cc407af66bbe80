"""Options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option

from bayesad.errors import InputError

File = Annotated[
    str, Argument(metavar="FILE", help="A CSV, TSV, xlsx, Parquet or SAS .xpt file, or - for standard input.")
]
Reference = Annotated[str | None, Option(metavar="FILE", help="Known-good rows to learn what is normal from.")]
Model = Annotated[str, Option(metavar="NAME|FILE", help="A method, or a model saved by `bayesad fit`.")]
Normal = Annotated[
    list[str] | None,
    Option(metavar="VALUE", help="A label that means normal, if not 0. Every other label is an anomaly."),
]
Context = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMNS", help="Columns to judge each row against, such as Age,Sex. They are never a reason to flag."
    ),
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMNS", help="Columns to leave out, with commas between.")]
Role = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=ROLE",
        help="Set a column's role: number, angle, category, text, event, image, identifier, timestamp or ignored.",
    ),
]
Entity = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="The patient, machine or batch that a row is about. An evident one is used, unless none."
    ),
]
Long = Annotated[
    str | None,
    Option(metavar="NAME,VALUE[,UNIT]", help="The columns of a table with one row per result. Likewise, unless none."),
]
Rules = Annotated[
    list[str] | None,
    Option(
        "--rule",
        "--rules",
        metavar="RULE|FILE",
        help="A condition that valid rows meet, as in 'glucose > 0', or a file of them.",
    ),
]
Missing = Annotated[
    list[str] | None, Option(metavar="[COLUMN=]CODES", help="Codes for an empty cell, as in insulin=0 or -999,ND.")
]
Embedding = Annotated[
    str | None,
    Option(metavar="NAME|FOLDER", help="A pretrained model for text or photographs, such as facebook/dinov2-small."),
]
Keep = Annotated[list[str] | None, Option(metavar="COLUMNS", help="More columns to show and write beside each row.")]
KeepLevels = Annotated[bool, Option("--keep-levels", help="Consent to saving levels and entities as text.")]
Time = Annotated[str | None, Option(metavar="NAME", help="The column of times, if it is not the first such column.")]
PriorRate = Annotated[
    float | None,
    Option(metavar="SHARE", help="The share of anomalies expected before seeing the data.  [default: 0.05]"),
]
Level = Annotated[float, Option(metavar="SHARE", help="The level of the credible intervals, such as 0.95.")]
Seed = Annotated[int, Option(metavar="N", help="The seed of the random numbers.")]
SeedUnlessSaved = Annotated[int | None, Option(metavar="N", help="The seed of the random numbers.  [default: 0]")]
Out = Annotated[
    str | None,
    Option(metavar="FILE", help="Write the results: .csv, .tsv, .xlsx or .parquet, or - for standard output."),
]
Report = Annotated[str | None, Option(metavar="FILE", help="Write a report as one HTML file.")]
Labels = Annotated[
    str | None,
    Option(
        metavar="COLUMN|FILE",
        help="Known outcomes, 1 for an anomaly and 0 for a normal row: a column, or a file of identifiers and labels.",
    ),
]
Alpha = Annotated[float | None, Option(metavar="SHARE", help="Flag so that this share of normal rows is flagged.")]
Fdr = Annotated[float | None, Option(metavar="SHARE", help="Flag so that at most this share of the flags is false.")]
Costs = Annotated[
    str | None, Option(metavar="MISSED,FALSE_ALARM", help="Flag at the least expected cost, given the two, as in 20,1.")
]

# The keywords of `read_table`, which every command takes.
READING = {
    "separator": Annotated[str | None, Option(metavar="CHAR", help="The cell separator, if a message asks for it.")],
    "decimal": Annotated[str | None, Option(metavar="CHAR", help="The decimal mark, . or ,")],
    "day_first": Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/02/2025.")],
    "header_row": Annotated[
        int | None, Option(metavar="LINE", help="The line that names the columns; 0 if none does.")
    ],
    "date_format": Annotated[
        list[str] | None, Option(metavar="[COLUMN=]FORMAT", help="How dates are written, as in %d/%m/%y %H:%M.")
    ],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="The encoding, if letters come out wrong.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook, or the table of a SAS file.")],
}


def parse_roles(pairs: list[str] | None) -> dict[Any, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise InputError(f"--role takes COLUMN=ROLE, as in --role Ward=category, not {wrong[0]!r}.")
    return {name: role.strip().lower() for name, _, role in (pair.rpartition("=") for pair in pairs or ())}


def parse_shape(
    entity: str | None,
    long: str | None,
    rules: list[str] | None,
    missing: list[str] | None,
    embedding: str | None = None,
) -> dict[str, Any]:
    """Return the options that were given, as the estimators' keywords. An entity or long of "none" becomes False."""
    codes: dict[str | None, list[str]] = {}
    for entry in missing or ():
        column, _, listed = entry.rpartition("=")
        codes.setdefault(column or None, []).extend(listed.split(","))
    keywords: dict[str, Any] = {}
    for name, text in ("entity", entity), ("long", long):
        if text:
            keywords[name] = False if text.lower() == "none" else text
    others = {"rules": rules, "missing": codes, "embedding": embedding}
    return keywords | {name: setting for name, setting in others.items() if setting}


def parse_numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(number) for number in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between, as in 20,1, not {text!r}.") from None


def parse_date_formats(given: list[str] | None) -> str | dict[Any, str] | None:
    if not given:
        return None
    if len(given) == 1 and "=" not in given[0]:
        return given[0]
    if wrong := [entry for entry in given if "=" not in entry]:
        raise InputError(f"Several date formats each need their column, as in --date-format born={wrong[0]}.")
    return {name: form for name, _, form in (entry.rpartition("=") for entry in given)}
