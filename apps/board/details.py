"""The parts of the board that are fetched only when they are looked at."""

from typing import Any

from apps.board.pulse import seconds
from apps.board.view import View
from apps.common.errors import Conflict
from apps.metrics.services.series import expert_loads
from apps.trajectories import services as trajectories
from rollhouse.events import storable
from runtime.media.marks import split_at_marks
from runtime.spec import dump_yaml, parse_spec
from runtime.telemetry.experts import balance
from runtime.trajectory import Context

LOG_LINES = 500
ROLLOUTS = 12
TURNS = 60
TURN_CHARACTERS = 4000


def experts(view: View, step: int | None) -> dict[str, Any]:
    """Returns the experts' load at the last step that has one, up to `step`."""
    loads = expert_loads(view.run)
    load = (loads if step is None else loads.filter(step__lte=step)).last() or loads.first()
    if load is None:
        return {"step": None}
    steps = loads.values_list("step", flat=True)
    reply = {"step": load.step, "first": steps.first(), "last": steps.last(), "layers": load.layers}
    return reply | {"counts": load.table, **balance(load.table)}


def log(view: View, after: int) -> dict[str, Any]:
    """Returns the newest log lines whose ids are above `after`, with the newest first."""
    lines = view.run.log_lines.filter(id__gt=after).order_by("-id")[:LOG_LINES]
    results = [
        {"id": line.pk, "time": seconds(line.time), "level": line.level, "text": view.text(line.text)} for line in lines
    ]
    return {"results": results}


def spec(view: View) -> dict[str, Any]:
    """Returns the run's spec as YAML, or None for a run that has no spec."""
    # It goes through the schema, because Postgres keeps the keys of a JSON object in an order of its own.
    values = view.run.spec and view.data(parse_spec(view.run.spec).model_dump(mode="json"))
    return {"yaml": dump_yaml(values) if values else None}


def rollouts(view: View) -> dict[str, Any]:
    """Returns the text of the newest rollouts, of those that were kept at random."""
    results = []
    for stored in trajectories.sequences_of(view.run).filter(in_sample=True)[:ROLLOUTS]:
        try:
            contexts = trajectories.read_outline(stored).record.sequence.contexts
        except Conflict:
            break  # Retention has just removed its step.
        turns = _turns(view, contexts)
        about = {"step": stored.step.number, "reward": stored.reward, "stop_reason": stored.stop_reason}
        about |= {key: view.text(getattr(stored, key)) for key in ("source", "harness", "task")}
        results.append(about | {"turns": turns[:TURNS], "left_out": len(turns[TURNS:])})
    return {"results": results}


def media_in(shown: dict[str, Any]) -> list[str]:
    """Returns the names of the images and audio in a reply of `rollouts`, in order, and each once."""
    turns = (turn for rollout in shown["results"] for turn in rollout["turns"])
    return list(dict.fromkeys(name for turn in turns for name in turn.get("media", ())))


def _turns(view: View, contexts: list[Context]) -> list[dict[str, Any]]:
    """Returns the turns of all the contexts. The first turn of each later context says why that was opened."""
    turns = []
    for context_index, context in enumerate(contexts):
        for index, segment in enumerate(context.segments):
            names = [span.name for span in segment.media]
            turn = {"role": segment.role, "sampled": segment.sampled, "text": _text(view, segment.text, names)}
            if names:
                turn["media"] = names
            if context_index > 0 and index == 0:
                turn["opens"] = context.cause
            turns.append(turn)
    return turns


def _text(view: View, text: str, media: list[str]) -> str:
    """Returns the start of a turn under the view's aliases. The marks of its media all stay, as they are."""
    shown, room = "", TURN_CHARACTERS
    for piece in split_at_marks(storable(text), media):
        if isinstance(piece, str):
            words = view.text(piece)[:room]
            shown, room = shown + words, room - len(words)
        else:
            shown += str(piece)
    return shown
