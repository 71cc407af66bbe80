"""`bayesad fit`."""

from typing import Annotated

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.detector_options import Detecting, read_labels
from bayesad.cli.running import Files


def fit(
    files: Files,
    file: opt.File,
    out: Annotated[str, Option(metavar="FILE", help="Where to save the model, such as line3.bayesad.")],
    clean: Annotated[bool, Option("--clean", help="The rows are known to be good.")] = False,
    model: Annotated[str, Option(metavar="NAME", help="The method.")] = "auto",
    context: opt.Context = None,
    ignore: opt.Ignore = None,
    role: opt.Role = None,
    entity: opt.Entity = None,
    long: opt.Long = None,
    rules: opt.Rules = None,
    missing: opt.Missing = None,
    embedding: opt.Embedding = None,
    labels: opt.Labels = None,
    normal: opt.Normal = None,
    keep_rows: Annotated[
        bool, Option("--keep-rows", help="Consent to saving a method that holds training rows.")
    ] = False,
    keep_levels: opt.KeepLevels = False,
    prior_rate: opt.PriorRate = None,
    seed: opt.Seed = 0,
) -> None:
    """Save a model for `bayesad detect --model`."""

    files.protect([file, labels, *(rules or ())], [out])
    read = files.open(file)
    detector = Detecting(
        model, context, ignore, role, prior_rate, seed, opt.parse_shape(entity, long, rules, missing, embedding)
    ).fit(read, clean, *read_labels(files, read, labels, normal))
    found = detector.assess()
    contents = detector.save(out, keep_rows, keep_levels)

    terminal = files.terminal(out)
    terminal.say(
        f"Fitted to {found.fitted.summary.n_rows:,} {'good ' * clean}rows.", *([] if clean else [found.headline()])
    )
    terminal.say(*found.findings)
    terminal.columns(found.columns)
    terminal.say(*found.notes, f"Wrote {out}", contents)
