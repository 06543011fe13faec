"""What the control plane and a job on a cluster leave for each other, in a folder of the artifact store.

Anyone who can list a cluster's jobs sees their commands and variables. So the attempt's token and the judges' keys
wait in the store, encrypted, and the job is given only the key. It removes them when it has read them.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from cryptography.fernet import Fernet
from pydantic import BaseModel, Field

from runtime.errors import InputError
from runtime.launch.mailbox import Mailbox
from runtime.storage import artifacts

KEY_VARIABLE = "ROLLHOUSE_HANDOVER_KEY"
# Every release must look under this name, so that it can at least say that the server has another.
INSTRUCTIONS_FILE = "orders"


class Instructions(BaseModel):
    """What the head of a cluster is to start."""

    release: str = Field(default_factory=lambda: version("rollhouse"))
    # For Python. The path of the launch file is added after them.
    arguments: list[str]
    # Where the process works, from the node's home.
    folder: Path
    # None if the process talks to the server through a mailbox.
    server_url: str | None
    # The text of the launch file.
    launch: str
    secrets: dict[str, str]


@dataclass(frozen=True)
class Handover:
    """The folder of one attempt."""

    url: str

    @property
    def mailbox(self) -> Mailbox:
        return Mailbox(f"{self.url}/mailbox")

    def leave_instructions(self, instructions: Instructions) -> str:
        """Stores the instructions encrypted, and returns their key."""
        key = Fernet.generate_key()
        sealed = Fernet(key).encrypt(instructions.model_dump_json().encode())
        artifacts.write_atomically(f"{self.url}/{INSTRUCTIONS_FILE}", sealed)
        return key.decode()

    def take_instructions(self, key: str) -> Instructions:
        """Returns the instructions, and removes them from the store."""
        values = json.loads(Fernet(key).decrypt(artifacts.read(f"{self.url}/{INSTRUCTIONS_FILE}")))
        artifacts.remove(f"{self.url}/{INSTRUCTIONS_FILE}")
        own = version("rollhouse")
        if values["release"] != own:
            raise InputError(
                f"The server has Rollhouse {values['release']} and the cluster has {own}. Install one on both."
            )
        return Instructions.model_validate(values)

    def interrupt(self) -> None:
        """Asks the process to save and exit. Ray's one way to stop a job is needed for killing it."""
        self.leave_note("interrupt")

    @property
    def is_interrupted(self) -> bool:
        return self.has_note("interrupt")

    def leave_note(self, name: str) -> None:
        """Records that something has happened."""
        artifacts.write_atomically(f"{self.url}/{name}", b"")

    def has_note(self, name: str) -> bool:
        """Says whether `leave_note` was called with this name."""
        return artifacts.exists(f"{self.url}/{name}")

    def leave_events(self, log: Path) -> None:
        """Stores the event log of a process that has ended."""
        with artifacts.writing_folder(f"{self.url}/log") as folder:
            shutil.copyfile(log, folder / "events.jsonl")

    @contextmanager
    def events(self) -> Iterator[Path | None]:
        """Gives a local copy of the event log, or None if none was left."""
        if not artifacts.exists(f"{self.url}/log/events.jsonl"):
            yield None
            return
        with artifacts.reading_folder(f"{self.url}/log") as folder:
            yield folder / "events.jsonl"

    def clear(self) -> None:
        """Removes the folder. A job that starts after this finds no instructions, so it does nothing."""
        artifacts.remove(self.url)
