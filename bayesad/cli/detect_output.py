"""What `bayesad detect` prints and reports, for a file or a folder."""

from typing import TYPE_CHECKING, NamedTuple

from bayesad.cli.running import Files
from bayesad.errors import counted

if TYPE_CHECKING:
    import numpy as np

    from bayesad.detection.assessment import Assessment, Outcome


class OutputOptions(NamedTuple):
    """The options that say what to print and report: --top, --by, --review and --report."""

    top: int
    by: list[str] | None
    review: int
    report: str | None

    def show(
        self, files: Files, outcome: "Outcome", out: str | None, reviewable: "Assessment", to_review: "np.ndarray"
    ) -> None:
        """Write any report, and print the summary. `to_review` has the positions in `reviewable` to offer."""
        from bayesad.explain.export import levels_grid, levels_verdict

        whole = outcome.whole
        totals = outcome.totals
        if self.report:
            from bayesad.reports.assessment import write_report

            write_report(outcome, self.report, self.by)
        terminal = files.terminal(out)
        terminal.say(whole.headline(), style="bold")
        errors = totals.expected_errors(whole.has_drifted)
        terminal.say(f"Flagged {totals.n_flagged:,} of {counted(totals.n_rows, 'row')}, at {outcome.rule}. {errors}")
        if not totals.n_flagged:
            terminal.say(outcome.why_empty)
        terminal.say(*whole.findings)
        if self.top:
            top_rows = outcome.top.top_rows(outcome.top.decided(outcome.applied), self.top)
            terminal.table(top_rows.cells, words=["reason"])
        for name in outcome.sample.compared_columns(self.by):
            levels = outcome.sample.by(name)
            terminal.say(levels_verdict(levels))
            if self.by:
                terminal.table(levels_grid(levels, max(self.top, 1)).cells, words=["reason"])
        if len(to_review):
            terminal.say(
                "To review. Record each outcome in a file with the columns row and label, and pass it with --labels."
            )
            review_rows = reviewable.top_rows(reviewable.decided(outcome.applied), self.review, to_review)
            terminal.table(review_rows.cells, words=["reason"])
        terminal.columns(whole.columns)
        terminal.say(*whole.notes)
        terminal.checks(whole.diagnostics)
        terminal.wrote(out, self.report)
