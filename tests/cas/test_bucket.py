from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError

from cas import Store
from tests.cas.helpers import BIG, FILES, digest, flipped, items

WEIGHTS = f"objects/{digest(BIG)}"
PART = 8 << 20


def test_a_cut_upload_shows_nothing_and_resumes(cas, store, bucket, relay):
    place = bucket("minio")
    data = BIG * 70
    store.ledger.create("pin", store.put_bytes(data))
    line = {"sent": 0, "limit": 7 * PART}

    def cut(chunk):
        line["sent"] += len(chunk)
        return chunk if line["sent"] < line["limit"] else None

    relay(place, cut)
    result = cas("mirror", place.url)
    assert result.code == 1
    assert "run the command again" in result.err
    assert list(place.files()) == ["identity"]
    line.update(sent=0, limit=float("inf"))
    assert cas("mirror", place.url).code == 0
    assert line["sent"] < len(data) - PART
    assert place.read(f"objects/{digest(data)}") == data
    assert "Uploads" not in place.client.list_multipart_uploads(Bucket=place.bucket)


@pytest.mark.parametrize("copies", [1, 9], ids=["one request", "parts"])
def test_bytes_changed_in_transit_are_not_stored(cas, store, bucket, relay, copies):
    place = bucket("minio")
    store.put_bytes(BIG * copies)
    relay(place, lambda chunk: flipped(chunk, 5000) if len(chunk) > 5000 else chunk)
    assert cas("mirror", place.url).code == 1
    assert list(place.files()) == ["identity"]


def test_a_server_that_ignores_conditions_is_refused(cas, tree, bucket, relay):
    place = bucket("moto")
    relay(place, lambda chunk: chunk.replace(b"If-None-Match:", b"X-Not-Looked-At:"))
    for _ in range(2):
        result = cas("mirror", place.url)
        assert result.code == 3
        assert "ignores conditional writes" in result.err
    assert list(place.files()) == ["identity"]


def test_object_lock_holds_every_file(cas, store, tree, bucket):
    place = bucket("minio", ObjectLockEnabledForBucket=True)
    store.ledger.create("pin", store.put_bytes(BIG * 9))
    assert cas("mirror", place.url, "--retain-days", 3, "--lock-mode", "compliance").code == 0
    assert len(place.files()) == 6
    for name in place.files():
        head = place.client.head_object(**place.at(name))
        assert head["ObjectLockMode"] == "COMPLIANCE"
        assert head["ObjectLockRetainUntilDate"] > datetime.now(UTC) + timedelta(days=2)
        with pytest.raises(ClientError):
            place.client.delete_object(**place.at(name), VersionId=head["VersionId"])
    assert cas("mirror", bucket("minio").url, "--retain-days", 3).code == 1
    assert cas("mirror", "folder", "--retain-days", 3).code == 2


def test_a_bucket_may_lock_by_default(cas, tree, bucket, relay):
    place = bucket("minio", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    place.client.put_object_lock_configuration(Bucket=place.bucket, ObjectLockConfiguration=lock)
    sent = []
    relay(place, lambda chunk: sent.append(chunk) or chunk)
    assert cas("mirror", place.url).code == 0
    # AWS refuses any write to such a bucket that has no checksum.
    assert {b"x-amz-checksum-sha256" in c for c in sent if c.startswith(b"PUT ")} == {True}


@pytest.mark.parametrize("storage_class", ["GLACIER", "deep_archive"])
def test_cold_objects_are_asked_for(cas, store, tree, bucket, storage_class):
    place = bucket("moto")
    parts = store.put_bytes(BIG * 9)
    assert cas("mirror", place.url, "--storage-class", storage_class).code == 0
    assert cas("mirror", place.url, "--json").json["objects"] == 0
    assert items(Store.open(place.url).verify().cold) == sorted([parts, digest(BIG)])
    unchecked = cas("verify", "--store", place.url)
    assert (unchecked.code, unchecked.out.splitlines()[-1].split(":")[0]) == (3, "incomplete")
    assert "Restore" not in place.client.head_object(**place.at(WEIGHTS))

    fresh = Store.init("fresh")
    result = cas("restore", place.url, "--store", "fresh")
    assert result.code == 3
    assert "come back later" in result.err
    assert "Restore" in place.client.head_object(**place.at(WEIGHTS))
    assert fresh.read(f"{tree}/a.txt") == FILES["a.txt"]
    assert cas("restore", place.url, "--store", "fresh").code == 0
    assert fresh.verify().ok
    assert fresh.read(parts) == BIG * 9


def test_nothing_is_evicted_while_its_copy_is_cold(cas, store, tree, bucket):
    place = bucket("moto")
    cas("mirror", place.url, "--storage-class", "GLACIER")
    assert cas("evict", place.url, tree).code == 3
    assert store.objects.has(digest(BIG))
    assert cas("evict", place.url, tree).code == 0


def test_a_wholly_archived_mirror_takes_one_wait(cas, store, tree, bucket):
    place = bucket("moto")
    store.ledger.create("pin", tree)
    cas("mirror", place.url)
    for name in place.files():
        place.replace(name, place.read(name), StorageClass="GLACIER")
    Store.init("fresh")
    assert [cas("restore", place.url, "--store", "fresh").code for _ in range(2)] == [3, 0]


@pytest.mark.parametrize("setting", [("AWS_PROFILE", "typo"), ("AWS_SECRET_ACCESS_KEY", "")])
def test_a_mistake_in_the_settings_is_no_reason_to_try_again(cas, tree, moto, monkeypatch, setting):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    monkeypatch.setenv(*setting)
    result = cas("mirror", "s3://bucket/m")
    assert (result.code, "again" in result.err) == (2, False)


def test_mistakes_about_a_bucket_are_named(cas, tree, bucket, monkeypatch):
    place = bucket("minio")
    assert "there is no bucket absent" in cas("mirror", "s3://absent/m").err
    assert cas("mirror", "s3://").code == cas("mirror", "gs://other").code == 2
    cas("mirror", place.url)
    assert "needs a store in a folder" in cas("put", "data", "--store", place.url).err
    assert cas("du", "--store", place.url).code == 0
    assert cas("init", place.url + "2", "--group", "0").code == 2
