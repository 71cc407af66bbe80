"""`bayesad evaluate`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bayesad.cli.options as opt
from bayesad.cli.compile_ahead import compiling_ahead
from bayesad.cli.detector_options import DetectorOptions, is_saved, read_labels
from bayesad.cli.running import Files
from bayesad.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.posterior.decisions import Rule


def evaluate(
    files: Files,
    file: Annotated[
        str, Argument(metavar="FILE", help="Results with a column named probability, or a table to judge first.")
    ],
    labels: Annotated[str, Option(metavar="COLUMN|FILE", help="The true outcomes. The detector never sees them.")],
    normal: opt.Normal = None,
    reference: opt.Reference = None,
    model: opt.Model = "auto",
    context: opt.Context = None,
    ignore: opt.Ignore = None,
    role: opt.Role = None,
    entity: opt.Entity = None,
    long: opt.Long = None,
    rules: opt.Rules = None,
    missing: opt.Missing = None,
    fdr: opt.Fdr = None,
    alpha: opt.Alpha = None,
    costs: opt.Costs = None,
    out: opt.Out = None,
    report: opt.Report = None,
    prior_rate: opt.PriorRate = None,
    seed: opt.SeedUnlessSaved = None,
) -> None:
    """Check probabilities against known outcomes, beside T²."""
    from bayesad.checks.evaluation import evaluate_table
    from bayesad.files.frames import find_column
    from bayesad.posterior.decisions import Rule
    from bayesad.tables.labels import labels_by_position
    from bayesad.tables.labels import read_labels as read_flags

    rule = Rule(alpha=alpha, fdr=fdr, costs=opt.parse_numbers("--costs", costs))
    files.hold(compiling_ahead())
    files.protect([file, reference, labels, *(rules or ()), model if is_saved(model) else None], [out, report])
    options = DetectorOptions(
        model=model,
        context=context,
        ignore=ignore,
        role=role,
        prior_rate=prior_rate,
        seed=seed,
        shape=opt.parse_shape(entity, long, rules, missing),
    )
    baseline = options.baseline(files, reference)
    read = files.open(file, baseline.conventions)
    unjudged = []
    table = read.table
    known, label_columns = read_labels(files, read, labels, normal)
    if find_column("probability", table.columns) is None:
        assessment = options.assess(read, baseline, labels=None, also_ignored=label_columns)
        unjudged = assessment.unjudged
        results = assessment.table.assign(flag=assessment.flag_by(rule))
    else:
        results = _given_results(table, rule)
        if rule == Rule() and "flag" in table and "flag" not in label_columns:
            results["flag"] = read_flags(table["flag"])
    evaluation = evaluate_table(results.set_axis(results.index + 1), labels_by_position(known, table.index), rule)
    files.write(evaluation.metrics.reset_index(), out)
    if report:
        evaluation.report(report)

    terminal = files.terminal(out)
    terminal.say(evaluation.headline(), style="bold")
    terminal.say(*unjudged)
    terminal.table(evaluation.confusion.reset_index(), words=["method"])
    terminal.say("Measures, with 90% intervals")
    terminal.table(evaluation.formatted(), words=["measure"])
    terminal.say(evaluation.calibration)
    if len(disputed := evaluation.disagreements):
        terminal.say(
            f"The probability and the T² test disagree on {len(disputed):,} rows: {listing(disputed.index, 15)}"
        )
    terminal.wrote(out, report)


def _given_results(table: "pd.DataFrame", rule: "Rule") -> "pd.DataFrame":
    """Return the probabilities, scores and p-values that a table of results holds, with the rule's flags."""
    import pandas as pd

    from bayesad.files.frames import find_column
    from bayesad.files.parsing.numbers import read_numbers

    matches = {
        name: find_column(name, table.columns) for name in ("probability", "score", "p_value", "t2", "t2_p_exact")
    }
    columns = {name: column for name, column in matches.items() if column is not None}
    results = pd.DataFrame(read_numbers(table[list(columns.values())])[0], columns=list(columns))
    if rule.alpha and "p_value" not in results:
        raise InputError("--alpha needs a column named p_value. Give another rule.")
    p_values = results.get("p_value", results["probability"])
    results["flag"] = rule.flags(results["probability"].to_numpy(), p_values.to_numpy())
    return results
