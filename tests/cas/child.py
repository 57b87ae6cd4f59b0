"""Runs each `cas` command that arrives on stdin in a fork: as another user, or with a fault."""

import ctypes  # noqa: F401
import errno
import importlib
import itertools
import json
import os
import shutil  # noqa: F401
import signal
import sys

import boto3
import botocore.client
import filelock  # noqa: F401

from cas import cli

WRITES = ("write", "fsync", "link", "unlink", "rename", "mkdir", "fchmod")
UNTOUCHED = 100  # added to the exit code if the command ended before the step with the fault


def command(argv, step=None, fault="kill", user=None):
    steps = itertools.count()

    def faulty(call, writes=lambda *_: True):
        def wrapped(*arguments, **options):
            if writes(*arguments) and next(steps) == step:
                if fault != "full":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(*arguments, **options)

        return wrapped

    for name in () if fault == "kill on S3" else WRITES:
        setattr(os, name, faulty(getattr(os, name)))
    client = botocore.client.BaseClient
    client._make_api_call = faulty(
        client._make_api_call, lambda _, call, *__: not call.startswith(("Get", "Head", "List"))
    )
    if user:
        os.setgroups(user["groups"])
        os.setgid(user["id"])
        os.setuid(user["id"])
        os.umask(0o077)
    sys.argv = ["cas", *argv]
    try:
        cli.main()
    except SystemExit as end:
        return end.code + (UNTOUCHED if step is not None and next(steps) <= step else 0)


if __name__ == "__main__":
    # Another user may be unable to read the interpreter's files, so import all there is now.
    for module in ("bag", "eviction", "space", "verify", "bucket"):
        importlib.import_module(f"cas.{module}")
    session = boto3.Session()
    session.client("s3", aws_access_key_id="none", aws_secret_access_key="none")  # loads models
    boto3.Session = lambda: session
    for line in sys.stdin:
        request = json.loads(line)
        if not (pid := os.fork()):
            os.environ.update(request.pop("environment"))
            os.dup2(2, 1)
            code = 99
            try:
                code = command(**request)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(code)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
