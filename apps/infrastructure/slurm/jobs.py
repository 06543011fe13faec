"""A Slurm job as `squeue` lists it, and its state in plain words."""

from dataclasses import dataclass
from datetime import UTC, datetime

NAME_PREFIX = "rollhouse-"
# The name is last, since it is the one field in which the account's other jobs may have a `|`.
FIELDS = ("JobID", "State", "Reason", "StartTime", "PreemptTime", "NodeList", "Name")
# Any other state, even one that is new to us, may still have processes.
ENDED = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
)  # fmt: skip
# By the start of Slurm's reason. The first that fits is taken.
MEANINGS = {
    "Resources": "the nodes that it needs are in use",
    "Priority": "other jobs are ahead of it",
    "PartitionTimeLimit": "its time limit is above the partition's, so it cannot start until an admin lowers it",
    "PartitionNodeLimit": "the partition does not allow so many nodes, or too few of them are up",
    "PartitionConfig": "it asks for more than the partition allows",
    "Partition": "the partition is down or inactive",
    "JobHeld": "it is held until someone runs `scontrol release`",
    "ReqNodeNotAvail": "nodes that it needs are down or reserved",
    "Assoc": "it is held back by a limit of the account",
    "QOS": "it is held back by a limit of its quality of service",
}


@dataclass(frozen=True)
class SlurmJob:
    """One job that Rollhouse has submitted."""

    id: str
    name: str
    state: str
    # Empty if Slurm gives none.
    reason: str
    # For a job that is pending, this is Slurm's estimate.
    start: datetime | None
    is_preempted: bool
    nodes: str

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    def describe(self) -> str:
        """Returns its state and Slurm's reason for it, as in "job 7 is pending (Priority): other jobs are ahead…"."""
        state = f"job {self.id} is {self.state.lower().replace('_', ' ')}"
        if not self.reason:
            return f"{state} on {self.nodes}" if self.nodes else state
        meaning = next((f": {text}" for start, text in MEANINGS.items() if self.reason.startswith(start)), "")
        return f"{state} ({self.reason}){meaning}"


def parse_jobs(listing: str) -> dict[str, SlurmJob]:
    """Returns Rollhouse's jobs by name, from lines of FIELDS whose times are in seconds since 1970."""
    jobs = {}
    for line in listing.splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) < len(FIELDS):
            continue
        id, state, reason, start, preempted, nodes, name = cells[: len(FIELDS)]
        if name.startswith(NAME_PREFIX):
            jobs[name] = SlurmJob(
                id=id,
                name=name,
                state=state,
                reason="" if reason == "None" else reason,
                start=datetime.fromtimestamp(int(start), UTC) if start.isdecimal() else None,
                is_preempted=state == "PREEMPTED" or preempted.isdecimal(),
                nodes=nodes,
            )
    return jobs
