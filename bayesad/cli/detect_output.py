"""What `bayesad detect` prints and reports, for a file or a folder."""

from typing import TYPE_CHECKING, NamedTuple

from bayesad.cli.running import Files
from bayesad.errors import counted

if TYPE_CHECKING:
    import numpy as np

    from bayesad.detection.assessment import Assessment, Outcome


class Showing(NamedTuple):
    top: int
    by: list[str] | None
    review: int
    report: str | None

    def show(
        self, files: Files, outcome: "Outcome", out: str | None, to_review: "tuple[Assessment, np.ndarray]"
    ) -> None:
        """`to_review` is some rows, and the positions among them of those that are on offer."""
        from bayesad.explain.export import levels_grid, levels_verdict

        whole, rule, applied, totals, top, sample = outcome
        if self.report:
            from bayesad.reports.assessment import write_report

            write_report(outcome, self.report, self.by)
        terminal = files.terminal(out)
        terminal.say(whole.headline(), style="bold")
        errors = totals.expected_errors(whole.has_drifted)
        terminal.say(f"Flagged {totals.n_flagged:,} of {counted(totals.n_rows, 'row')}, at {rule}. {errors}")
        if not totals.n_flagged:
            terminal.say(outcome.why_empty)
        terminal.say(*whole.findings)
        if self.top:
            terminal.table(top.top_rows(top.decided(applied), self.top).cells, words=["reason"])
        for name in sample.compared_columns(self.by):
            terminal.say(levels_verdict(levels := sample.by(name)))
            if self.by:
                terminal.table(levels_grid(levels, max(self.top, 1)).cells, words=["reason"])
        found, positions = to_review
        if len(positions):
            terminal.say(
                "To review. Record each outcome in a file with the columns row and label, and pass it with --labels."
            )
            terminal.table(found.top_rows(found.decided(applied), self.review, positions).cells, words=["reason"])
        terminal.columns(whole.columns)
        terminal.say(*whole.notes)
        terminal.checks(whole.diagnostics)
        terminal.wrote(out, self.report)
