"""What `bayesad detect` prints and reports, for a file or a folder."""

from typing import TYPE_CHECKING, NamedTuple

from bayesad.cli.running import Files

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
        from bayesad.explain.export import levels_grid

        whole = outcome.whole
        totals = outcome.totals
        if self.report:
            from bayesad.reports.assessment import write_report

            write_report(outcome, self.report, self.by, to_review if reviewable is outcome.top else None)
        terminal = files.terminal(out)
        first, *others = outcome.verdicts(self.by)
        terminal.say(first, style="bold")
        terminal.say(*others, *([] if totals.n_flagged else [outcome.why_empty]), *whole.findings)
        if not whole.has_drifted:
            terminal.say(whole.headline())
        terminal.say(f"Rows are flagged at {outcome.rule}. {totals.expected_errors(whole.has_drifted)}")
        for name in outcome.sample.compared_columns(self.by):
            levels = outcome.sample.by(name)
            n_odd = int((levels["probability"] >= 0.5).sum())
            if n_shown := max(self.top, 1) if self.by else min(n_odd, self.top):
                terminal.table(levels_grid(levels, n_shown).cells, words=["reason"])
        if self.top:
            top_rows = outcome.top.top_rows(outcome.top.decided(outcome.applied), self.top)
            terminal.table(top_rows.cells, words=["reason"])
        if len(to_review):
            terminal.say(
                "To review. Mark them in the report, or in a file with the columns row and label, and give --labels."
            )
            review_rows = reviewable.top_rows(reviewable.decided(outcome.applied), self.review, to_review)
            terminal.table(review_rows.cells, words=["reason"])
        terminal.columns(whole.columns)
        terminal.say(*whole.notes)
        terminal.checks(whole.diagnostics)
        terminal.wrote(out, self.report)
