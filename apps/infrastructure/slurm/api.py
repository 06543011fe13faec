"""Calls Slurm's own commands. Every value goes to the shell quoted, as one argument."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from django.core.cache import cache

from apps.infrastructure.errors import ClusterUnreachable, JobRefused
from apps.infrastructure.slurm.jobs import FIELDS, SlurmJob, parse_jobs
from apps.infrastructure.slurm.login import CommandFailed, run_in_login_shell
from apps.infrastructure.slurm.settings import SlurmSettings

# The controller serves a whole site, so one answer is used for all runs, and for this long.
FRESH_SECONDS = 10
# After a failure. A login node may ban a machine that keeps trying.
RETRY_SECONDS = 30
LOGS = "logs"
# After one of these, the job may have arrived all the same.
CONTROLLER_TROUBLES = ("Unable to contact slurm controller", "Socket timed out", "Zero Bytes were transmitted")


class SlurmApi:
    """A client of one Slurm cluster. Any call raises ClusterUnreachable if it gets no usable answer."""

    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self._queue = f"SLURM_TIME_FORMAT=%s {_listing('squeue', FIELDS, '--me', '--all', '--states=all')}"

    def jobs(self) -> dict[str, SlurmJob]:
        """Returns the jobs that Slurm lately knew of, by name. It forgets one a few minutes after its end."""
        return parse_jobs(self._recent(self._queue))

    def job(self, name: str) -> SlurmJob | None:
        """Returns a job, or None if Slurm says just now that it has none of that name."""
        if job := self.jobs().get(name):
            return job
        self._forget(self._queue)  # The listing may be older than the job.
        return self.jobs().get(name)

    def submit(self, options: Sequence[str], script: str) -> None:
        """Queues a batch script, with the cluster's folder as its working directory, or raises JobRefused."""
        folder = shlex.quote(self._settings.folder)
        # `printf` is built into Bash, so the script is in no process's arguments.
        sbatch = f"printf %s {shlex.quote(script)} | {shlex.join(['sbatch', *options])}"
        try:
            self._run(f"mkdir -p -- {folder}/{LOGS} && cd -- {folder} && {sbatch}")
        except CommandFailed as error:
            raise JobRefused(f"Slurm refused the job: {error}") from None
        finally:
            self._forget(self._queue)

    def objection(self, options: Sequence[str]) -> str:
        """Returns why Slurm would refuse a job with these options, or an empty string. Nothing is queued."""
        trial = shlex.join(["sbatch", *options, "--test-only", "--wrap=true"])
        return self._recent(f'said=$({trial} 2>&1) || echo "$said"').strip()

    def cancel(self, job: SlurmJob) -> None:
        """Asks Slurm to end a job, and does not wait for that."""
        with suppress(CommandFailed):  # It has ended meanwhile. If not, the next round asks again.
            self._run(shlex.join(["scancel", job.id]))
        self._forget(self._queue)

    def output(self, name: str, characters: int) -> str:
        """Returns the end of what a job has printed, or an empty string if it has no log."""
        try:
            return self._run(shlex.join(["tail", "-c", str(characters), "--", self.log_of(name)])).strip()
        except CommandFailed:
            return ""

    def log_of(self, name: str) -> str:
        """Returns the path of the file to which a job prints."""
        return f"{self._settings.folder}/{LOGS}/{name}.log"

    def nodes(self, fields: Sequence[str]) -> list[list[str]]:
        """Returns these fields of `sinfo` for each node of the cluster's partition, or of all if it names none."""
        partition = [f"--partition={self._settings.partition}"] if self._settings.partition else []
        lines = self._recent(_listing("sinfo", fields, "--Node", *partition)).splitlines()
        return [[cell.strip() for cell in line.split("|")[: len(fields)]] for line in lines]

    def _recent(self, script: str) -> str:
        """Returns the output of a script that changes nothing, which may be from a few seconds ago."""
        output = cache.get(self._key(script))
        if output is None:
            try:
                output = self._run(script)
            except CommandFailed as error:
                raise self._outage(f"Slurm cannot be asked: {error}.") from None
            cache.set(self._key(script), output, FRESH_SECONDS)
        return output

    def _run(self, script: str) -> str:
        if cause := cache.get(self._key("outage")):
            raise ClusterUnreachable(cause)
        try:
            return run_in_login_shell(self._settings, script)
        except ClusterUnreachable as error:
            raise self._outage(str(error)) from None
        except CommandFailed as error:
            if any(trouble in str(error) for trouble in CONTROLLER_TROUBLES):
                raise self._outage(f"Slurm's controller does not answer: {error}.") from None
            raise

    def _outage(self, cause: str) -> ClusterUnreachable:
        cache.set(self._key("outage"), cause, RETRY_SECONDS)
        self._forget(self._queue)
        return ClusterUnreachable(cause)

    def _forget(self, script: str) -> None:
        cache.delete(self._key(script))

    def _key(self, what: str) -> str:
        """Clusters that differ only in what they ask for share their answers."""
        return f"slurm-{sha256(repr((self._settings.login, self._settings.ssh_config, what)).encode()).hexdigest()}"


def _listing(command: str, fields: Sequence[str], *options: str) -> str:
    """Returns a command line that lists these fields at full length, each followed by `|`."""
    return shlex.join([command, "--noheader", *options, "--Format=" + ",".join(f"{field}:|" for field in fields)])
