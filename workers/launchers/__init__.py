"""Starts and watches the process of an attempt, on this machine or on a cluster. Runs and jobs use the same ones."""

from workers.launchers.local import LocalLauncher
from workers.launchers.protocol import Launcher, Work
from workers.launchers.ray import RayLauncher
from workers.launchers.slurm import SlurmLauncher


def launcher_for(work: Work) -> Launcher:
    """Returns the launcher for the place where the work runs."""
    if work.cluster is None:
        return LocalLauncher(work)
    if work.cluster.kind == "slurm":
        return SlurmLauncher(work, work.cluster)
    return RayLauncher(work, work.cluster)
