"""A store's files in an S3 bucket. Endpoint and credentials come from boto3's usual settings."""

import base64
import errno
import hashlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from cas.errors import Cold
from cas.media import Archiving, Draft
from cas.streams import Sink, Source, pump
from cas.threads import in_parallel
from schemas.errors import Damaged, Error, Invalid, Refused
from schemas.store import TREE_START

_PART = 8 << 20
_MAX_PARTS = 10_000
_PARTS_IN_FLIGHT = 4
_WINDOW = 4 << 20  # packs are fetched in pieces of this size, not block by block
_ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")
_THAW_DAYS = 7
# Faults of the address or the settings, which no second try mends.
_MISTAKES = (
    exceptions.ConfigParseError,
    exceptions.NoCredentialsError,
    exceptions.ParamValidationError,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    ValueError,
)


class Bucket:
    """A medium. Every write is conditional, and carries a SHA-256 that the server checks."""

    workers = 8

    def __init__(self, url: str, archiving: Archiving) -> None:
        self.location = url.rstrip("/")
        self._storage_class = (archiving.storage_class or "").upper()
        self._thaws = archiving.thaw
        self._bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._retention: dict[str, object] = {}
        if archiving.retain_days:
            self._retention = {
                "ObjectLockMode": archiving.lock_mode.upper(),
                "ObjectLockRetainUntilDate": datetime.now(UTC) + timedelta(archiving.retain_days),
            }
        self._conditions_hold = False
        self._asked_for: set[str] = set()
        self._slots = threading.Semaphore(_PARTS_IN_FLIGHT)
        self._window = lru_cache(maxsize=4)(self._fetch_window)
        config = Config(max_pool_connections=16, request_checksum_calculation="when_required")
        with self._explained(""):
            self._client = boto3.Session().client("s3", config=config)

    def names(self, folder: str) -> list[str]:
        return list(self._list(folder))

    def sizes(self, folder: str) -> dict[str, int]:
        return {name: item["Size"] for name, item in self._list(folder).items()}

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return int(self._call("head_object", name)["ContentLength"])
        return None

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        if length is None or not name.startswith("packs/"):
            return self._get(name, start, length)
        return b"".join(
            self._window(name, at)[max(start - at, 0) : start + length - at]
            for at in range(start - start % _WINDOW, start + length, _WINDOW)
        )

    def open(self, name: str) -> Source:
        return _Download(self, name, self._call("get_object", name)["Body"])

    def draft(self) -> Draft:
        return Draft(Path(tempfile.gettempdir()), 0o400)

    def publish(self, draft: Draft, name: str) -> bool:
        with open(draft.path, "rb", buffering=0) as source:
            return self.receive(name, draft.size, lambda write: pump(source, [], write))

    def receive(self, name: str, size: int, fill: Callable[[Sink], object]) -> bool:
        if name != "identity":
            self._check_conditions()
        try:
            if size > _PART:
                _Upload(self, name, size).send(fill)
            else:
                data = bytearray()
                fill(data.extend)
                self._put(name, data)
        except FileExistsError:
            return False
        return True

    def _put(self, name: str, data: bytes | bytearray) -> None:
        options = self._options(name, data)
        checksum = _base64(hashlib.sha256(data).digest())
        self._call(
            "put_object", name, Body=data, IfNoneMatch="*", ChecksumSHA256=checksum, **options
        )

    def _check_conditions(self) -> None:
        """Offer the identity its own bytes again: a server that takes them would replace others."""
        if not self._conditions_hold:
            try:
                self._put("identity", self.read("identity"))
            except FileExistsError:
                self._conditions_hold = True
            else:
                raise Refused(
                    f"the server of {self.location} ignores conditional writes (If-None-Match), "
                    "so it could replace a record; use a server that honours them, or a folder"
                )

    def _options(self, name: str, start: bytes | bytearray) -> dict[str, object]:
        """Records, packs and trees are never archived: every mirror and audit reads them."""
        plain_file = name.startswith("objects/") and not start.startswith(TREE_START)
        warm_pack = name.startswith("packs/") and self._storage_class not in _ARCHIVES
        if self._storage_class and (plain_file or warm_pack):
            return self._retention | {"StorageClass": self._storage_class}
        return self._retention

    def _fetch_window(self, name: str, start: int) -> bytes:
        return self._get(name, start, _WINDOW)

    def _get(self, name: str, start: int, length: int | None) -> bytes:
        span = {} if length is None else {"Range": f"bytes={start}-{start + length - 1}"}
        with suppress(EOFError), self._explained(name):
            return bytes(self._call("get_object", name, **span)["Body"].read())
        return b""

    def _list(self, folder: str) -> dict[str, Any]:
        prefix = self._prefix + (f"{folder}/" if folder else "")
        items = self._pages("list_objects_v2", "Contents", Prefix=prefix)
        # Consoles make empty keys that end in "/" to stand for folders.
        return {i["Key"].removeprefix(self._prefix): i for i in items if i["Key"][-1] != "/"}

    def _pages(self, operation: str, field: str, **arguments: object) -> list[Any]:
        with self._explained(""):
            pages = self._client.get_paginator(operation).paginate(Bucket=self._bucket, **arguments)
            return [item for page in pages for item in page.get(field, ())]

    def _call(self, operation: str, name: str, **arguments: object) -> Any:
        if operation == "get_object" and name in self._asked_for:
            raise self._cold(name)
        with self._explained(name):
            call = getattr(self._client, operation)
            return call(Bucket=self._bucket, Key=self._prefix + name, **arguments)

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        place = f"{self.location}/{name}".rstrip("/")
        try:
            yield
        except ClientError as error:
            code, message = (error.response["Error"].get(key) for key in ("Code", "Message"))
            match code:
                case "NoSuchKey" | "NoSuchUpload" | "404":
                    raise FileNotFoundError(errno.ENOENT, message, place) from None
                case "PreconditionFailed":
                    raise FileExistsError(errno.EEXIST, message, place) from None
                case "InvalidRange":
                    raise EOFError(place) from None
                case "InvalidObjectState":
                    raise self._cold(name) from None
                case "NoSuchBucket":
                    raise Invalid(f"there is no bucket {self._bucket}; create it first") from None
                case "RestoreAlreadyInProgress":
                    return
            raise Error(
                f"the server refused a request for {place}: {message} ({code}); "
                "check the credentials, the bucket's settings and the options, then run it again"
            ) from None
        except _MISTAKES as error:
            raise Invalid(
                f"cannot use {place}: {error}; the address is s3://BUCKET/PREFIX, and "
                "AWS_PROFILE or AWS_ENDPOINT_URL and the AWS_ keys say where and who"
            ) from None
        except BotoCoreError as error:
            raise Error(
                f"cannot reach {place}: {error}; run the command again to go on where it stopped"
            ) from None

    def _cold(self, name: str) -> Cold:
        message = f"{self.location}/{name} is in cold storage"
        if not self._thaws:
            return Cold(f"{message}; `cas restore` asks for it")
        names = {name} - self._asked_for
        if names and not name.startswith("objects/"):
            # A lifecycle rule has archived more than we would. Ask for it all in one wait.
            names.update(n for n, i in self._list("").items() if i.get("StorageClass") in _ARCHIVES)
        self._asked_for |= names
        request = {"Days": _THAW_DAYS}
        in_parallel(
            lambda each: self._call("restore_object", each, RestoreRequest=request),
            sorted(names),
            self.workers,
        )
        return Cold(f"{message} and has been asked for; come back later (up to 48 hours)")


class _Download:
    def __init__(self, bucket: Bucket, name: str, body: Any) -> None:
        self._bucket, self._name, self._body = bucket, name, body

    def readinto(self, buffer: memoryview, /) -> int:
        with self._bucket._explained(self._name):
            data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._body.close()


class _Upload:
    """One multipart upload. It takes over an interrupted one, and keeps the parts that match."""

    def __init__(self, bucket: Bucket, name: str, size: int) -> None:
        self._bucket, self._name = bucket, name
        self._part_size = max(_PART, -(-size // _MAX_PARTS))
        self._id = ""
        self._present: dict[tuple[int, str], str] = {}  # (number, checksum): ETag
        self._parts: list[Future[dict[str, object]]] = []
        self._pool = ThreadPoolExecutor(_PARTS_IN_FLIGHT)
        self._new_part()

    def send(self, fill: Callable[[Sink], object]) -> None:
        """The file appears only once `fill` has returned, having checked all that it wrote."""
        try:
            with self._pool:
                fill(self._write)
                if self._part.tell():
                    self._send_part()
            parts = {"Parts": [part.result() for part in self._parts]}
            self._call("complete_multipart_upload", MultipartUpload=parts, IfNoneMatch="*")
        except (Damaged, FileExistsError):
            with suppress(Error, OSError):
                self._call("abort_multipart_upload")
            raise
        except FileNotFoundError:
            if self._bucket.size(self._name) is None:
                raise
            raise FileExistsError(self._name) from None  # another mirror completed the upload
        finally:
            self._part.close()

    def _begin(self, start: bytes) -> None:
        bucket, key = self._bucket, self._bucket._prefix + self._name
        with suppress(Error):  # credentials that may not list uploads can still start one
            for upload in bucket._pages("list_multipart_uploads", "Uploads", Prefix=key)[-1:]:
                parts = bucket._pages("list_parts", "Parts", Key=key, UploadId=upload["UploadId"])
                self._present = {
                    (p["PartNumber"], p.get("ChecksumSHA256")): p["ETag"] for p in parts
                }
                self._id = upload["UploadId"]
                return
        options = bucket._options(self._name, start) | {"ChecksumAlgorithm": "SHA256"}
        self._id = bucket._call("create_multipart_upload", self._name, **options)["UploadId"]

    def _write(self, chunk: memoryview) -> None:
        if not self._id:
            self._begin(bytes(chunk[: len(TREE_START)]))
        while chunk:
            room = self._part_size - self._part.tell()
            self._hash.update(chunk[:room])
            self._part.write(chunk[:room])
            chunk = chunk[room:]
            if self._part.tell() == self._part_size:
                self._send_part()

    def _new_part(self) -> None:
        # Parts grow with the file, so they wait outside memory.
        self._part = tempfile.TemporaryFile()  # noqa: SIM115
        self._hash = hashlib.sha256()

    def _send_part(self) -> None:
        for earlier in self._parts[-2 * _PARTS_IN_FLIGHT :]:
            if earlier.done():
                earlier.result()  # stop soon after a failure
        self._bucket._slots.acquire()
        part = self._part, len(self._parts) + 1, _base64(self._hash.digest())
        self._parts.append(self._pool.submit(self._put_part, *part))
        self._new_part()

    def _put_part(self, body: Any, number: int, checksum: str) -> dict[str, object]:
        part: dict[str, object] = {"PartNumber": number, "ChecksumSHA256": checksum}
        try:
            body.seek(0)
            tag = self._present.get((number, checksum))
            return part | {"ETag": tag or self._call("upload_part", Body=body, **part)["ETag"]}
        finally:
            body.close()
            self._bucket._slots.release()

    def _call(self, operation: str, **arguments: object) -> Any:
        return self._bucket._call(operation, self._name, UploadId=self._id, **arguments)


def _base64(digest: bytes) -> str:
    return base64.b64encode(digest).decode()
