"""Adds `rollhouse` to verl's `trainer.logger`. verl imports this module by itself, through an entry point."""

import logging
from collections.abc import Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from rollhouse.logger import Logger, folder_name

logger = logging.getLogger(__name__)
BACKEND = "rollhouse"
# The published run log comes from a fork of verl, so most names already agree.
VERL_TAGS = {
    "actor/entropy": "actor/entropy_loss",
    "response_length/mean": "ctx_response_length/mean",
    "prompt_length/mean": "ctx_prompt_length/mean",
    "timing_s/gen": "timing_s/outer_gen",
}


class VerlLogger:
    """verl resumes an experiment by its name, so the same name goes on with the same run."""

    def __init__(self, project: str, experiment: str) -> None:
        self.logger = Logger(experiment, folder=Path("rollhouse-runs", folder_name(project), folder_name(experiment)))

    def log(self, data: Mapping[str, Any], step: int) -> None:
        self.logger.log({VERL_TAGS[tag]: data[tag] for tag in VERL_TAGS.keys() & data.keys()} | dict(data), step)


def _add_backend(tracking: Any) -> None:
    """verl has no hook for a new logger, so its class is wrapped."""
    start = tracking.__init__

    @wraps(start)
    def start_too(
        self: Any, project_name: str, experiment_name: str, default_backend: Any = "console", config: Any = None
    ) -> None:
        start(self, project_name, experiment_name, default_backend, config)
        if BACKEND in ([default_backend] if isinstance(default_backend, str) else default_backend):
            self.logger[BACKEND] = VerlLogger(project_name, experiment_name)

    tracking.__init__ = start_too
    tracking.supported_backend.append(BACKEND)
    # Older releases have no such method. The logger then ends its run when the process exits.
    if hasattr(tracking, "finish"):
        _end_runs_on_finish(tracking)


def _end_runs_on_finish(tracking: Any) -> None:
    finish = tracking.finish

    @wraps(finish)
    def finish_too(self: Any, exit_code: int = 0) -> None:
        finish(self, exit_code)
        # verl also calls it from __del__, on an object whose __init__ may have raised before it made any logger.
        if backend := vars(self).get("logger", {}).get(BACKEND):
            backend.logger.finish("failed" if exit_code else "finished")

    tracking.finish = finish_too


try:
    from verl.utils.tracking import Tracking

    _add_backend(Tracking)
except Exception:
    # verl logs a plugin's failure only at the debug level, and later says just that the backend is not supported.
    logger.exception("Rollhouse could not add its logger to this version of verl.")
    raise
