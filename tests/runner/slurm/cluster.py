"""A throwaway Slurm of one node, with accounting, on loopback. It uses no system daemon.

By hand:  python -m tests.runner.slurm.cluster [COMMAND...]   (default: a shell)
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATH = f"{os.environ['PATH']}:/usr/sbin"
PROGRAMS = ("munged", "mariadbd", "mariadb-install-db", "slurmdbd", "slurmctld", "slurmd", "sbatch")
NODE = socket.gethostname().split(".")[0]
MAX_ARRAY = 4

SLURM_CONF = """\
ClusterName=loopback
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmdLogFile={home}/steps.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU={share}
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MaxArraySize={max_array}
KillWait=5
ReturnToService=2
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={ports[2]}
AccountingStoragePass={home}/munge.sock
AccountingStorageTRES=gres/gpu
GresTypes=gpu
NodeName={node} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=16384 Gres=gpu:fake:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=gpu Nodes=ALL
PartitionName=paused Nodes=ALL State=DOWN
"""
SLURMDBD_CONF = """\
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={ports[2]}
CommunicationParameters=NoInAddrAny
SlurmUser={user}
AuthInfo=socket={home}/munge.sock
PidFile={home}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StoragePort=0
StorageUser=root
"""
GRES_CONF = """\
Name=gpu Type=fake File=/dev/null Flags=nvidia_gpu_env
Name=gpu Type=fake File=/dev/zero Flags=nvidia_gpu_env
"""


def obstacle():
    """What this machine lacks, if anything."""
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return ", ".join(absent)
    # Slurm binds to the address of the host name, and has no other way to stay on loopback.
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        return "a host name that resolves to 127.0.0.1"
    return ""


def until(found, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        if time.monotonic() > deadline:
            raise TimeoutError(found)
        time.sleep(0.05)
    return result


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Cluster:
    def __init__(self, home):
        self.home = home
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH"))}
        self.env = kept | {"PATH": PATH, "SLURM_CONF": str(home / "slurm.conf")}

    def ask(self, *words, check=True):
        done = subprocess.run(words, env=self.env, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{words}: {done.stderr}")
        return done.stdout.strip()

    @contextmanager
    def daemon(self, ready, *words):
        log = self.home / f"{words[0]}.log"
        env = self.env | {"MYSQL_UNIX_PORT": str(self.home / "db.sock")}
        with log.open("wb") as out:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *words],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        try:
            until(lambda: process.poll() is not None or ready())
            if process.poll() is not None:
                raise RuntimeError(f"{words[0]} did not start:\n{log.read_text()}")
            yield
        finally:
            process.kill()
            process.wait()

    def drain(self):
        self.ask("scancel", f"--user={getpass.getuser()}", check=False)
        until(lambda: not self.ask("squeue", "--noheader", check=False))


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(cpus=8, max_array=MAX_ARRAY):
    with ExitStack() as stack:
        # Not pytest's folder: the path of a socket must be short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        cluster, ports, user = Cluster(home), free_ports(3), getpass.getuser()
        values = {"home": home, "ports": ports, "user": user, "node": NODE, "cpus": cpus}
        values |= {"share": 16384 // cpus, "max_array": max_array}
        files = {"slurm.conf": SLURM_CONF, "slurmdbd.conf": SLURMDBD_CONF, "gres.conf": GRES_CONF}
        for name, text in (files | {"munge.key": os.urandom(64).hex()}).items():
            (home / name).touch(0o600)
            (home / name).write_text(text.format(**values))
        for name in ("state", "spool"):
            (home / name).mkdir()

        def start(ready, *words):
            stack.enter_context(cluster.daemon(ready, *words))

        munge = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start((home / "munge.sock").exists, "munged", "-Ff", f"--socket={home}/munge.sock", *munge)
        database = ["--no-defaults", f"--datadir={home}/db", f"--user={user}", "--skip-networking"]
        database += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        plain = ("--auth-root-authentication-method=normal", "--skip-name-resolve")
        cluster.ask("mariadb-install-db", *database, *plain, "--skip-test-db")
        start((home / "db.sock").exists, "mariadbd", *database, f"--socket={home}/db.sock")
        start(lambda: _listening(ports[2]), "slurmdbd", "-D")
        start(lambda: _listening(ports[0]), "slurmctld", "-D")
        start(lambda: cluster.ask("sinfo", "-ho%t", check=False) == "idle", "slurmd", "-D")
        stack.callback(cluster.drain)
        yield cluster


if __name__ == "__main__":
    if lack := obstacle():
        sys.exit(f"{lack} is missing")
    with running(cpus=os.cpu_count(), max_array=1001) as started:
        print(f"Slurm is up: export SLURM_CONF={started.env['SLURM_CONF']}", file=sys.stderr)
        sys.exit(subprocess.call(sys.argv[1:] or [os.environ.get("SHELL", "sh")], env=started.env))
