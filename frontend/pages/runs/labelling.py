"""Shows a run's project, labels and notes on its pages, and reads its labels from a text field."""

import csv
import io
from urllib.parse import urlencode

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.models import Run


def labels_and_notes(run: Run) -> Component | None:
    """Draws the project and the labels, as links to the runs that share them, above the notes."""
    marks = [("project", run.project, f"Project: {run.project}")] if run.project else []
    marks += [("label", label, label) for label in run.labels]
    chips = [
        dcc.Link(html.Span(text, className="text"), href=f"/runs?{urlencode({name: value})}", className="chip")
        for name, value, text in marks
    ]
    notes = html.P(run.notes.strip(), className="verbatim run-notes") if run.notes.strip() else None
    return (
        html.Div([html.Div(chips, className="chips"), notes], className="stack labelling") if chips or notes else None
    )


def join_labels(labels: list[str]) -> str:
    """Writes labels with commas between them. One that holds a comma is put in quotes."""

    def quoted(label: str) -> str:
        csv.writer(line := io.StringIO(), lineterminator="").writerow([label])
        return line.getvalue()

    return ", ".join(map(quoted, labels))


def split_labels(text: str) -> list[str]:
    """Reads what `join_labels` writes."""
    line = " ".join(text.splitlines())[: csv.field_size_limit()]
    return [label for label in next(csv.reader([line], skipinitialspace=True), []) if label.strip()]
