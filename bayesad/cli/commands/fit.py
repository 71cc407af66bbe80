"""`bayesad fit`."""

from typing import Annotated

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.compile_ahead import compiling_ahead
from bayesad.cli.detector_options import DetectorOptions, read_labels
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

    files.hold(compiling_ahead())
    files.protect([file, labels, *(rules or ())], [out])
    read = files.open(file)
    options = DetectorOptions(
        model=model,
        context=context,
        ignore=ignore,
        role=role,
        prior_rate=prior_rate,
        seed=seed,
        shape=opt.parse_shape(entity, long, rules, missing, embedding),
    )
    known, label_columns = read_labels(files, read, labels, normal)
    detector = options.fit(read, clean, known, also_ignored=label_columns)
    assessment = detector.assess()
    contents = detector.save(out, keep_rows, keep_levels)

    terminal = files.terminal(out)
    n_rows = assessment.fitted.summary.n_rows
    if clean:
        terminal.say(f"Fitted to {n_rows:,} good rows.")
    else:
        terminal.say(f"Fitted to {n_rows:,} rows.", assessment.headline())
    terminal.say(*assessment.findings)
    terminal.columns(assessment.columns)
    terminal.say(*assessment.notes, f"Wrote {out}", contents)
