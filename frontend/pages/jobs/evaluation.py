"""The result of an evaluation."""

from itertools import islice
from typing import Any

from dash import dcc, html
from dash.development.base_component import Component

from apps.runs.models import Job
from frontend import components as ui
from frontend import transcripts
from runtime.jobs.evaluation import EvaluationResult

TASKS_SHOWN = 4
ROLLOUTS_SHOWN = 2


def draw(job: Job) -> Component:
    """Draws the scores, how they were measured, and a few transcripts."""
    result: EvaluationResult = job.result
    scores = {f"avg@{result['n']}": result["avg"]} | {
        f"pass@{k}": result["pass_at"][k] for k in sorted(result["pass_at"], key=int)
    }
    tiles = ui.tiles(
        *((name, f"{s['mean']:.1%}", f"95%: {s['low']:.1%} to {s['high']:.1%}") for name, s in scores.items())
    )
    facts = {
        "Tasks": f"{result['avg']['tasks']:,}, {result['split'].replace('_', ' ')}",
        "Temperature": f"{result['temperature']:g}",
        "Mean reward": f"{result['mean_reward']:.4g}",
        "Could not be graded": f"{result['invalid']:,} rollouts",
        **{f"Hit rate of {rule}": f"{rate:.1%}" for rule, rate in result["hit_rates"].items()},
    }
    causes = [
        ui.banner(f"{count} rollouts were left out. {cause}", "warning") for cause, count in result["causes"].items()
    ]
    links = [
        dcc.Link("See it among the run's benchmarks", href=f"/runs/{job.run_id}"),
        ui.download_button("Every transcript", f"/api/v1/jobs/{job.pk}/download/", "small"),
    ]
    summary = ui.card(None, tiles, ui.facts(facts), *causes, html.Div(links, className="actions"))
    try:
        tasks = [_task(record, job) for record in islice(job.folder.read_lines("tasks"), TASKS_SHOWN)]
    except FileNotFoundError:
        return ui.stack(summary, ui.banner("Its transcripts are missing from the artifact store.", "warning"))
    return ui.stack(summary, html.H2("The first transcripts"), *tasks)


def _task(record: dict[str, Any], job: Job) -> Component:
    rollouts = record["rollouts"][:ROLLOUTS_SHOWN]
    return ui.card(
        None,
        html.Small(f"Task {record['task']}"),
        transcripts.prompt(record["prompt"], transcripts.media_of(rollouts[0], job.pk)),
        html.Div([transcripts.rollout(rollout, job.pk) for rollout in rollouts], className="columns"),
    )
