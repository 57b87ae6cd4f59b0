import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import boto3
import pytest

from cas import Store, cli, commands
from tests.cas.helpers import FILES, write
from tests.conftest import need

ROOT = Path(__file__).parents[2]
S3_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_MAX_ATTEMPTS": "2",  # MinIO has been seen to close a connection without a reply
    "NO_PROXY": "127.0.0.1",
}


class Result(NamedTuple):
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw)


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "CAS_"))]:
        monkeypatch.delenv(name)
    for name, value in S3_SETTINGS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path):
    return Store.init(tmp_path / ".cas")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "data", FILES)


@pytest.fixture
def tree(store, folder):
    return store.put(folder)


@pytest.fixture
def cas(monkeypatch, capsysbinary):
    """Runs the command in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cas", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            commands.run(cli.cas)
        out, err = capsysbinary.readouterr()
        return Result(end.value.code, out, err.decode())

    return run


@pytest.fixture(scope="session")
def child():
    """Runs the command in another process, and returns its exit code; see child.py."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")} | S3_SETTINGS
    with subprocess.Popen(
        [sys.executable, "-m", "tests.cas.child"],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(*arguments, **options):
            settings = {k: v for k, v in os.environ.items() if k.startswith("AWS_")}
            request = {"argv": list(map(str, arguments)), "environment": settings, **options}
            print(json.dumps(request), file=server.stdin, flush=True)
            return int(server.stdout.readline())

        yield run


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _serving(argv, port, health, environment=None):
    url = f"http://127.0.0.1:{port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(argv, env=environment, **quiet) as server:
        try:
            for _ in range(2400):
                with suppress(OSError), direct.open(url + health, timeout=60):
                    break
                assert server.poll() is None, f"{argv[0]} has ended"
                time.sleep(0.05)
            yield url
        finally:
            server.kill()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    program = shutil.which("minio") or shutil.which("minio", path=Path(sys.executable).parent)
    need(program, "MinIO")
    port, home = _free_port(), tmp_path_factory.mktemp("minio")
    environment = {
        "HOME": str(home),
        "MINIO_ROOT_USER": S3_SETTINGS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": S3_SETTINGS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_CI_CD": "on",  # keeps it from setting gigabytes of buffers aside
        **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
    }
    argv = [program, "server", home / "data", "--address", f"127.0.0.1:{port}"]
    with _serving(argv, port, "/minio/health/cluster", environment) as url:
        yield url


@pytest.fixture(scope="session")
def moto():
    port = _free_port()
    argv = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with _serving(argv, port, "/", os.environ | S3_SETTINGS) as url:
        yield url


class FolderPlace:
    """Where a mirror may go, with a way round the product to its files."""

    def __init__(self, root):
        self.root, self.url = root, str(root)

    def files(self):
        """Each file's name, and a mark that changes if it is written again."""
        found = (path for path in self.root.rglob("*") if path.is_file())
        return {str(path.relative_to(self.root)): path.stat().st_mtime_ns for path in found}

    def read(self, name):
        return (self.root / name).read_bytes()

    def replace(self, name, data):
        (self.root / name).unlink(missing_ok=True)
        write(self.root, {name: data})


class BucketPlace:
    def __init__(self, endpoint, session, **options):
        self.endpoint, self.bucket = endpoint, f"b{os.urandom(6).hex()}"
        self.client = session.client("s3", endpoint_url=endpoint)
        self.client.create_bucket(Bucket=self.bucket, **options)
        self.url = f"s3://{self.bucket}/lab/m"

    def at(self, name):
        return {"Bucket": self.bucket, "Key": f"lab/m/{name}"}

    def files(self):
        listed = self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return {item["Key"].removeprefix("lab/m/"): item["LastModified"] for item in listed}

    def read(self, name):
        return self.client.get_object(**self.at(name))["Body"].read()

    def replace(self, name, data, **options):
        self.client.put_object(**self.at(name), Body=data, **options)


@pytest.fixture(scope="session")
def _sessions():
    return []


@pytest.fixture
def bucket(request, monkeypatch, _sessions):
    """Makes a bucket on the named server, and points the product at that server."""

    def make(server, **options):
        endpoint = request.getfixturevalue(server)
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        _sessions[:] = _sessions or [boto3.Session()]
        # Every new session would read the service's description again.
        monkeypatch.setattr(boto3, "Session", lambda: _sessions[0])
        return BucketPlace(endpoint, _sessions[0], **options)

    return make


@pytest.fixture(params=["folder", "minio", "moto"])
def place(request, tmp_path, bucket):
    return FolderPlace(tmp_path / "mirror") if request.param == "folder" else bucket(request.param)


@pytest.fixture
def relay(monkeypatch):
    """Puts `change` between the product and an S3 server. If it returns None, the line is cut."""

    def carry(source, target, change):
        with suppress(OSError):
            while data := change(source.recv(1 << 16)):
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def serve(port, change):
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server, change), (server, client, bytes)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    def start(place, change):
        port = int(place.endpoint.rpartition(":")[2])
        threading.Thread(target=serve, args=(port, change), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield start
        listener.shutdown(socket.SHUT_RDWR)
