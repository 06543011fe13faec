"""What a launcher hands to a driver, as a JSON file."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from runtime.spec import RunSpec
from runtime.storage.resuming import Start
from runtime.telemetry.desired import DesiredState

# In the environment, so that it is never written to disk.
TOKEN_VARIABLE = "ROLLHOUSE_ATTEMPT_TOKEN"
# In the folder of a launched process.
LAUNCH_FILE = "launch.json"
EVENT_LOG = "events.jsonl"
SCRATCH = "scratch"


class Launch(BaseModel):
    """Everything that one attempt of a run needs to know."""

    spec: RunSpec
    name: str = "run"
    desired: DesiredState
    # The stored dataset version of each source that names one.
    dataset_urls: dict[str, str] = {}
    checkpoints_url: str
    steps_url: str
    # Where snapshots of code are kept.
    code_url: str
    start: Start = Start()
    event_log: Path
    # Held for the attempt's whole life, so that a run never has two drivers.
    lock_file: Path
    # Where built-in models are kept once made.
    model_cache: Path
    # Where events are posted: a route or a mailbox. With none, the run has no control plane.
    events_url: str | None = None
    attempt: int = 1
    # Where runs share what untrained models sampled. With none, beside `model_cache`.
    replay_url: str | None = None

    def under(self, home: Path) -> Self:
        """Returns a copy whose relative paths start at `home`. A launcher does not know the home of a node."""
        paths = {"event_log": self.event_log, "lock_file": self.lock_file, "model_cache": self.model_cache}
        return self.model_copy(update={name: home / path for name, path in paths.items()})
