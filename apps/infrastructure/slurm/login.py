"""Runs commands in a login shell where Slurm is: on the server's machine, or on a login node through OpenSSH."""

import os
import shlex
import subprocess

from apps.infrastructure.errors import ClusterUnreachable
from apps.infrastructure.slurm.settings import SlurmSettings

# A round of the scheduler, or a page, waits for this.
TIMEOUT_SECONDS = 30
SSH_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=5")
# A job inherits the environment of `sbatch`, so none of the server's settings and secrets may be in it.
KEPT_VARIABLES = ("HOME", "KRB5CCNAME", "LANG", "LOGNAME", "PATH", "SLURM_CONF", "SSH_AUTH_SOCK", "USER")
# What comes before this line is a login shell's greeting.
MARK = "--- rollhouse ---"
# A profile's defaults for `squeue` would hide jobs, and a hidden job would be started a second time.
PREAMBLE = f"""
unset "${{!SQUEUE_@}}" "${{!SINFO_@}}" "${{!SCANCEL_@}}" SBATCH_WAIT SLURM_CLUSTERS
echo '{MARK}'; echo '{MARK}' >&2
cd
"""


class CommandFailed(Exception):
    """A command ran, and exited with an error. The message is what it said."""


def run_in_login_shell(settings: SlurmSettings, script: str) -> str:
    """Runs lines of Bash in the account's home, and returns their output.

    The lines go in on standard input, so no process list shows them, and the account's own shell need not be Bash.
    Raises ClusterUnreachable if it is not known whether they ran to their end.
    """
    place = settings.login or "the server's machine"
    try:
        done = subprocess.run(
            _shell(settings),
            input=f"{PREAMBLE}{script}\n",
            env={name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except FileNotFoundError as error:
        raise ClusterUnreachable(f"The server's machine has no `{error.filename}`. Install it there.") from None
    except subprocess.TimeoutExpired:
        raise ClusterUnreachable(f"Slurm on {place} gave no answer in {TIMEOUT_SECONDS} s.") from None
    _, has_begun, output = done.stdout.partition(f"{MARK}\n")
    complaint = " ".join(done.stderr.rpartition(f"{MARK}\n")[2].split())[-500:].removesuffix(".")
    # 255 is the exit code of ssh itself.
    if not has_begun or done.returncode == 255:
        cure = f" `{shlex.join(_ssh(settings))}` must work for the server's account with no prompt."
        raise ClusterUnreachable(f"Cannot log in to {place}: {complaint}.{cure if settings.login else ''}")
    if done.returncode:
        raise CommandFailed(complaint)
    return output


def _shell(settings: SlurmSettings) -> list[str]:
    bash = ["bash", "--login", "-s"]
    return [*_ssh(settings, *SSH_OPTIONS), *bash] if settings.login else bash


def _ssh(settings: SlurmSettings, *options: str) -> list[str]:
    config = ["-F", settings.ssh_config] if settings.ssh_config else []
    return ["ssh", *config, *options, settings.login]
