"""A real Slurm, with MUNGE and an SSH server, whose daemons all run on this machine from one scratch folder."""

import os
import pwd
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

from tests.e2e import compose
from tests.e2e.stack import ROOT, as_account, free_port, wait_for

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
WEED = shutil.which("weed", path=compose.PATH)
# From a range that is kept for examples. Slurm resolves no name on a machine that has only 127.0.0.1.
ADDRESS = "192.0.2.77"
CPU_NODES, GPU_NODES = ("c1", "c2"), ("g1", "g2")
# Like the usual proctrack/cgroup, pgid sends SIGTERM to no process that has a group of its own. It needs no cgroup.
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=20
MinJobAge=3600
{nodes}
PartitionName=cpu Nodes=c[1-2] Default=YES MaxTime=120 GraceTime=3000 PriorityTier=1
PartitionName=urgent Nodes=c[1-2] MaxTime=120 PriorityTier=2
PartitionName=gpu Nodes=g[1-2] MaxTime=120
"""
SSH_SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host-key
AuthorizedKeysFile {folder}/user-key.pub
PidFile none
StrictModes no
PasswordAuthentication no
SetEnv SLURM_CONF={folder}/slurm.conf HOME={folder}/home
"""
SSH_CLIENT = """
Host login
  HostName 127.0.0.1
  Port {port}
  IdentityFile {folder}/user-key
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known-hosts
"""


def why_not():
    """Says why Slurm cannot be started here, or returns None if it can."""
    if os.geteuid() != 0 or not all(shutil.which(name, path=PATH) for name in ("slurmd", "munged", "sshd")):
        return "It needs root, and the packages of scripts/ecosystem/slurm.sh."
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] != ["lo"]:
        return "Slurm's daemons listen on every interface, so run it under scripts/without-network.sh."
    return None


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Slurm:
    """Two nodes with four CPUs each, and two that also have two GPUs, which are only files."""

    def __init__(self):
        self.folder = Path(mkdtemp(prefix="slurm-test-", dir="/tmp"))
        self.folder.chmod(0o755)  # Any account may submit.
        self.configuration = self.folder / "slurm.conf"
        self.environment = {"PATH": PATH, "SLURM_CONF": str(self.configuration)}
        # What an admin would type for the nodes to find this checkout.
        self.setup = f"source {sys.prefix}/bin/activate\nexport PYTHONPATH={ROOT} OMP_NUM_THREADS=1"
        self.over_ssh = {"login": "login", "ssh_config": str(self.folder / "ssh_config")}
        self._daemons = {}

    def __enter__(self):
        try:
            self.run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
            self._start_munge()
            self._start_slurm()
            self._start_ssh()
        except BaseException:
            self.__exit__(True)
            raise
        return self

    def __exit__(self, failure, *_):
        with suppress(subprocess.CalledProcessError, AssertionError):
            self.cancel_all()
        for name in reversed(list(self._daemons)):
            self.stop(name)
        self.run("ip", "address", "delete", f"{ADDRESS}/32", "dev", "lo")
        for log in self.folder.glob("*.log") if failure else []:
            print(f"--- {log}\n{log.read_text(errors='replace')[-2000:]}")
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command):
        done = subprocess.run(command, env=self.environment, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        done.check_returncode()
        return done.stdout.strip()

    def jobs(self, field="%i", states="PENDING,RUNNING,SUSPENDED,COMPLETING"):
        """Returns one field of each job that is in one of the states."""
        return self.run("squeue", "--noheader", "--sort=i", f"--states={states}", f"--format={field}").splitlines()

    def occupy(self, partition="cpu"):
        """Submits somebody else's job, which wants the whole partition, and returns its id."""
        options = ["--parsable", "--nodes=2", "--exclusive", "--output=/dev/null", f"--partition={partition}"]
        return self.run("sbatch", *options, "--wrap=exec sleep 3000")

    def processes_of_jobs(self):
        """Returns every process that a job of this Slurm has started."""
        seen = [(one, one.info["environ"] or {}) for one in psutil.process_iter(["environ"])]
        return [one for one, env in seen if "SLURM_JOB_ID" in env and env.get("SLURM_CONF") == str(self.configuration)]

    def lose_node(self, name):
        """As in a power cut, the jobs' processes get no signal that they could act on. The node then comes back."""
        processes = self.processes_of_jobs()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        self.run("scontrol", "update", f"NodeName={name}", "State=DOWN", "Reason=lost")
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(subprocess.CalledProcessError):  # It may have come back by itself already.
            self.run("scontrol", "update", f"NodeName={name}", "State=RESUME")

    def cancel_all(self):
        self.run("scancel", "--partition=cpu")
        self.run("scancel", "--me")
        wait_for(lambda: not self.jobs(), "Slurm's queue to empty")

    def start_bucket(self):
        """Starts SeaweedFS, whose ports are fixed but free in this namespace. Returns the variables that reach it."""
        keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": os.urandom(16).hex()}
        self.environment |= keys
        (self.folder / "bucket").mkdir()
        options = ["-ip=127.0.0.1", "-volume.max=0", "-master.volumeSizeLimitMB=64", "-master.telemetry=false"]
        self._spawn("weed", WEED, "server", "-dir=bucket", *options, "-s3", "-s3.port.iceberg=0")
        wait_for(lambda: _listens(8333), "SeaweedFS")
        return keys | {"AWS_ENDPOINT_URL": "http://127.0.0.1:8333", "AWS_DEFAULT_REGION": "us-east-1"}

    def start(self, name):
        """Starts a daemon again, after `stop`."""
        self._spawn(name, *self._daemons[name].args)

    def stop(self, name):
        self._daemons[name].terminate()
        self._daemons[name].wait()

    def _spawn(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                command, env=self.environment, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._spawn("munged", "munged", "--foreground", "--force", f"--socket={self.folder}/munge.socket", *files)
        wait_for((self.folder / "munge.socket").exists, "MUNGE")

    def _start_slurm(self):
        host = socket.gethostname().partition(".")[0]
        nodes = [
            f"NodeName={name} NodeHostname={host} NodeAddr={ADDRESS} Port={free_port()} CPUs=4 RealMemory=16000"
            + (" Gres=gpu:h100:2" if name in GPU_NODES else "")
            for name in CPU_NODES + GPU_NODES
        ]
        values = {"host": host, "address": ADDRESS, "port": free_port(), "folder": self.folder}
        self.configuration.write_text(CONFIGURATION.format(nodes="\n".join(nodes), **values))
        for index in (0, 1):
            (self.folder / f"gpu{index}").symlink_to("/dev/null")
        (self.folder / "gres.conf").write_text(f"NodeName=g[1-2] Name=gpu Type=h100 File={self.folder}/gpu[0-1]\n")
        self._spawn("slurmctld", "slurmctld", "-D")
        # So that another account's jobs can read this Python, wherever it is installed.
        prefix = as_account(pwd.getpwnam("root"), self.folder)
        for name in CPU_NODES + GPU_NODES:
            self._spawn(name, *prefix, "slurmd", "-D", "-N", name)
        wait_for(lambda: set(self.run("sinfo", "--noheader", "--format=%T").split()) == {"idle"}, "Slurm's nodes")

    def _start_ssh(self):
        values = {"port": free_port(), "folder": self.folder}
        for key in ("host-key", "user-key"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        host_key = (self.folder / "host-key.pub").read_text()
        (self.folder / "known-hosts").write_text(f"[127.0.0.1]:{values['port']} {host_key}")
        (self.folder / "sshd_config").write_text(SSH_SERVER.format(**values))
        (self.folder / "ssh_config").write_text(SSH_CLIENT.format(**values))
        (self.folder / "home").mkdir()
        # Many a login node greets every shell.
        (self.folder / "home/.bash_profile").write_text(
            "echo 'Welcome | to the cluster'\nexport SQUEUE_PARTITION=gpu\n"
        )
        Path("/run/sshd").mkdir(exist_ok=True)
        self._spawn("sshd", shutil.which("sshd", path=PATH), "-D", "-e", "-f", str(self.folder / "sshd_config"))
        wait_for(lambda: "listening" in (self.folder / "sshd.log").read_text(), "the SSH server")
