"""The settings of a Slurm cluster. Only an admin writes them."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from runtime.spec.base import Section

# Slurm may send its warning up to a minute early.
EARLY_SECONDS = 60
SET_BY_ROLLHOUSE = (
    "account", "chdir", "cpus-per-task", "error", "gpus", "gpus-per-node", "gpus-per-task", "gres", "job-name", "nodes",
    "ntasks", "ntasks-per-node", "output", "partition", "requeue", "signal", "time",
)  # fmt: skip
# With these, sbatch would not simply queue one job on this cluster.
UNSUPPORTED = ("array", "clusters", "help", "test-only", "usage", "version", "wait", "wrap")
Line = Annotated[str, Field(max_length=1000)]


class SlurmSettings(Section):
    """How to reach a Slurm cluster, and what to ask it for."""

    login: Line = Field("", title="Login node")
    """`user@host`, or a host of the SSH configuration. Leave it empty if the server's machine has `sbatch`."""
    ssh_config: Line = Field("", title="SSH configuration")
    """The full path of a file on the server, in place of its account's `~/.ssh/config`."""
    folder: Line = Field("rollhouse-slurm", min_length=1, title="Folder")
    """For logs and working files. Every node must see it. A relative path starts at the account's home."""
    partition: Line = Field("", title="Partition")
    """With none, Slurm's default."""
    account: Line = Field("", title="Account")
    """With none, Slurm's default."""
    time_limit_minutes: int = Field(240, ge=2, le=525_600, title="Time limit")
    """In minutes, for one allocation. A longer run goes on in the next."""
    save_seconds: int = Field(600, ge=10, le=65_535, title="Time to save")
    """A run starts to save this many seconds before the limit. An update and a checkpoint must fit."""
    gpus_per_node: int = Field(0, ge=0, le=1024, title="GPUs on a node")
    """With 0, runs use CPUs."""
    gpu_type: Line = Field("", title="GPU type")
    """As Slurm names it, such as `h100`. With none, any."""
    cpus_per_node: int | None = Field(None, ge=1, le=100_000, title="CPUs on a node")
    """No node is asked for more. With none, there is no such limit."""
    cpus_per_device: int = Field(4, ge=1, le=100_000, title="CPUs for a device")
    """Asked for with each GPU, and for each engine or trainer rank that has none."""
    memory_gb_per_device: int | None = Field(None, ge=1, le=100_000, title="Memory for a device")
    """In GB, asked for in the same way. With none, Slurm's default."""
    options: list[Line] = Field([], max_length=100, title="More options")
    """For `sbatch`, one on each line, such as `--qos=high`."""
    setup: str = Field("", max_length=20_000, title="Set-up lines")
    """Bash, which each job runs first. Afterwards, `python` must have this release of Rollhouse."""

    @field_validator("login")
    @classmethod
    def _check_login(cls, login: str) -> str:
        if login and not re.fullmatch(r"(\w[\w.@-]*@)?\w[\w.-]*", login, re.ASCII):
            raise ValueError(f"expected host or user@host, got {login!r}. A port belongs in the SSH configuration.")
        return login

    @field_validator("partition", "account", "gpu_type")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name and not re.fullmatch(r"\w[\w.,:@+-]*", name, re.ASCII):
            raise ValueError(f"expected a name as Slurm writes it, with no space, got {name!r}.")
        return name

    @field_validator("folder")
    @classmethod
    def _check_folder(cls, folder: str) -> str:
        if not folder.isprintable() or set(folder) & set("$%\\"):
            raise ValueError(f"write the path out, with no variable, `%` or backslash. Got {folder!r}.")
        return folder.removeprefix("~/")

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: list[str]) -> list[str]:
        for option in options:
            if not (match := re.fullmatch(r"--([a-z][a-z-]*)(=.+)?", option)):
                raise ValueError(f"write each as --name or --name=value, got {option!r}.")
            if match[1] in SET_BY_ROLLHOUSE:
                raise ValueError(f"Rollhouse sets --{match[1]} itself, from the run and the other settings.")
            if match[1] in UNSUPPORTED:
                raise ValueError(f"Rollhouse cannot follow a job that is submitted with --{match[1]}.")
        return options

    @field_validator("setup")
    @classmethod
    def _use_unix_line_ends(cls, setup: str) -> str:
        return setup.replace("\r\n", "\n")

    @model_validator(mode="after")
    def _leave_time_to_work(self) -> Self:
        if self.save_seconds + EARLY_SECONDS >= 60 * self.time_limit_minutes:
            raise ValueError(
                f"a time limit of {self.time_limit_minutes} minutes leaves no time to work, because saving starts "
                f"{self.save_seconds} s before it, or up to a minute sooner. Raise the limit, "
                "or lower the time to save."
            )
        return self
