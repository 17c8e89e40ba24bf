"""The backward passes of two runs in words, for a comparison's page, note and terminal."""

from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.analysis.phrases import Code
from shapetrace.report.comparison.words import LETTERS
from shapetrace.report.views.gradient_words import norm_text
from shapetrace.report.views.training import loss_line, tally_line
from shapetrace.report.views.training_updates import UpdatesTable, updates_view
from shapetrace.report.wording import Text, Wording


class TrainingComparison:
    """What `ComparisonView` prints under Training, if either run had a backward pass."""

    def __init__(self, comparison: Comparison, say: Wording) -> None:
        self._changes, self._say = comparison.gradients, say
        self._runs = {letter: side.run for letter, side in zip(LETTERS, comparison.alignment.sides)}

    def _of_runs(self) -> list[Text]:
        say, lines = self._say, []
        for letter, run in self._runs.items():
            told = (
                [loss_line(run.backward, say), tally_line(run, say)]
                if run.backward
                else [say.text("diff_training.none")]
            )
            lines.append(say.text("diff.notices", run=letter, text=say.sentences(*told)))
        return lines

    def _verdict(self) -> list[Text]:
        changes, say = self._changes, self._say
        if changes is None:
            return []
        if not changes.compared:
            return [say.text("diff_training.unpaired")]
        key = "differ" if changes.statuses or changes.values else "agree"
        counts = {"count": changes.compared, "statuses": len(changes.statuses), "values": len(changes.values)}
        other_loss = [say.text("diff_training.other_loss")] * (not changes.is_same_loss)
        return [say.sentences(say.text(f"diff_training.{key}", **counts), *other_loss)]

    def lines(self) -> list[Text]:
        return self._of_runs() + self._verdict()

    def _state(self, fate: str, norm: float | None) -> Text:
        status = self._say.text(f"gradient_status.{fate}")
        size = self._say.text("training.norm", norm=norm_text(norm))
        return self._say.joined([status, size], "list.comma") if fate == "trained" else status

    def rows(self) -> list[list[Text]]:
        """Each parameter that differs, and its state in either run. Those whose status differs come first."""
        changes = [*self._changes.statuses, *self._changes.values] if self._changes else []
        return [
            [self._say.of(Code(each.path)), *map(self._state, each.fates, each.norms)] for each in changes
        ]

    def updates(self) -> list[tuple[Text, UpdatesTable]]:
        """Both runs' tables of which loss updates which weights, with titles, unless they are equal."""
        tables = {letter: updates_view(run, self._say).tables for letter, run in self._runs.items()}
        if not all(tables.values()) or tables["A"] == tables["B"]:
            return []
        title = self._say.text("training.updates")
        return [
            (self._say.text("diff.caption", run=letter, name=title), table)
            for letter in tables
            for table in tables[letter]
        ]

    def summary(self) -> list[str]:
        statuses = self.rows()[: len(self._changes.statuses)] if self._changes else []
        return [*map(str, self.lines()), *(f"{path}: {before} → {after}" for path, before, after in statuses)]
