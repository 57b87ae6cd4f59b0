"""The `cas` command. Each command imports what it needs, to keep the start quick."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from cas.commands import run, show
from cas.errors import Cold
from cas.progress import Progress
from schemas.errors import Damaged, Invalid
from schemas.text import human_bytes, printable

if TYPE_CHECKING:
    from cas.store import Store
    from cas.transfer import Copied

Command = Callable[..., None]

_store_option = click.option(
    "--store", "location", metavar="PATH", help="Default: $CAS_STORE, else the nearest .cas/."
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done; 1 damaged or missing data, or a failed write; 2 usage; 3 refused.",
)
@_store_option
@click.version_option(package_name="cas-run")
@click.pass_context
def cas(context: click.Context, location: str | None) -> None:
    """A write-once store of files and folders, each named by its SHA-256.

    DIGEST may be a unique prefix, and DIGEST/sub/path reaches into a tree.
    """
    context.obj = location


def with_store(command: Command) -> Command:
    """Gives a command the open store, whose work shows as progress."""

    @_store_option
    @click.pass_context
    @wraps(command)
    def wrapped(context: click.Context, /, location: str | None, **options: Any) -> None:
        from cas.store import Store

        store = Store.open(context.obj if location is None else location)
        context.obj = context.with_resource(Progress(command.__name__, unit="B"))
        store.objects.progress = context.obj.advance
        command(store, **options)

    return wrapped


def may_break_seal(command: Command) -> Command:
    """Gives a command `break_seal`: the reason, or None."""

    @click.option("--break-seal", is_flag=True, help="Read sealed bytes, and record the opening.")
    @click.option("--reason", metavar="TEXT", help="Why the seal is broken; kept for good.")
    @wraps(command)
    def wrapped(*arguments: Any, break_seal: bool, reason: str | None, **options: Any) -> None:
        if break_seal != bool(reason and reason.strip()):
            raise click.UsageError("--break-seal and --reason TEXT go together")
        command(*arguments, break_seal=reason and printable(reason), **options)

    return wrapped


@cas.command()
@click.argument("path", required=False)
@click.option("--group", metavar="NAME", help="Let all of this Unix group write to the store.")
@_store_option
@_json_option
@click.pass_obj
def init(
    outer: str | None, path: str | None, location: str | None, group: str | None, as_json: bool
) -> None:
    """Make PATH a store. Default: $CAS_STORE, else .cas/ here."""
    from cas.store import Store

    where = path or location or outer or os.environ.get("CAS_STORE") or ".cas"
    store = Store.init(where, group=group)
    place = store.medium.location
    show(as_json, {"store": place, "id": store.id}, [f"store {store.id} at {place}"])


@cas.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--manifest",
    type=click.Path(exists=True, dir_okay=False),
    help="A sha256sum-style list that the folder must match exactly; its SHA-256 pins the folder.",
)
@_json_option
@with_store
def put(store: Store, paths: tuple[str, ...], manifest: str | None, as_json: bool) -> None:
    """Store files and folders, and print their digests."""
    from cas.manifest import line

    if manifest is None:
        stored = list(zip(store.put_all(paths), paths, strict=True))
    elif len(paths) == 1:
        tree, pin = store.put_snapshot(paths[0], manifest)
        stored = [(tree, paths[0]), (pin, manifest)]
    else:
        raise Invalid("--manifest describes one folder; name only that")
    result = [{"digest": digest, "path": path} for digest, path in stored]
    show(as_json, result, (line(digest, path) for digest, path in stored))


@cas.command()
@click.argument("digest")
@click.argument("dest")
@click.option("--only", metavar="PATTERN", multiple=True, help="Take just these files of a tree.")
@may_break_seal
@with_store
def get(store: Store, digest: str, dest: str, only: tuple[str], break_seal: str | None) -> None:
    """Copy a file or a tree to DEST, a new path."""
    store.get(digest, dest, only=only, break_seal=break_seal)


@cas.command()
@click.argument("digest")
@may_break_seal
@with_store
def cat(store: Store, digest: str, break_seal: str | None) -> None:
    """Write a file's checked bytes to stdout."""
    store.cat(digest, sys.stdout.buffer.write, break_seal=break_seal)


@cas.command()
@click.argument("digest")
@click.argument("dest")
@may_break_seal
@with_store
def export(store: Store, digest: str, dest: str, break_seal: str | None) -> None:
    """Write a file or a tree as a BagIt bag at DEST."""
    from cas import bag

    bag.export(store, digest, dest, break_seal=break_seal)


@cas.command()
@click.argument("digest", required=False)
@_json_option
@with_store
def ls(store: Store, digest: str | None, as_json: bool) -> None:
    """List a tree's files, or every object in the store."""
    from cas.manifest import line

    if digest is None:
        sizes = sorted(store.objects.sizes().items())
        result = [{"sha256": name, "size": size} for name, size in sizes] if as_json else None
        show(as_json, result, (f"{name}  {size:>13}" for name, size in sizes))
    else:
        entries = store.ls(digest)
        show(as_json, entries, (line(e.sha256, f"{e.size:>13}  {e.path}") for e in entries))


@cas.command()
@click.argument("digests", metavar="[DIGEST...]", nargs=-1)
@click.option("--fast", is_flag=True, help="Check large files of trees by BLAKE3, on all cores.")
@_json_option
@with_store
def verify(store: Store, digests: tuple[str, ...], fast: bool, as_json: bool) -> None:
    """Check every byte, tree and record. Changes nothing."""
    report = store.verify(digests, fast=fast)
    lines, counts = [], []
    for kind in ("damaged", "missing", "evicted", "withheld", "cold", "stray"):
        findings = getattr(report, kind)
        counts += [f"{len(findings):,} {kind}"] if findings else []
        for finding in findings:
            lines.append(f"{kind:<9}{finding.item}\n         {finding.fault}")
            lines += _some("         in", finding.paths)
            lines += _some("         affects", finding.affects)
    failed = report.damaged or report.missing
    verdict = "FAILED" if failed else "ok" if report.ok else "incomplete"
    lines.append(
        f"{verdict}: {_count(report.objects, 'object')} "
        f"({human_bytes(report.bytes)}) and {_count(report.records, 'record')} sound"
        + "".join(f", {count}" for count in counts)
    )
    show(as_json, report, lines)
    if not report.ok:
        click.get_current_context().exit(1 if failed else 3)


@cas.command()
@_json_option
@with_store
def du(store: Store, as_json: bool) -> None:
    """Show bytes and inodes, by experiment."""
    from cas import space

    usage = space.du(store)
    row = "{:>10}  {:>10}  {:>10}  {:>9}  {}".format
    lines = [row("bytes", "only here", "evicted", "inodes", "experiment")]
    for share in usage.experiments:
        sizes = map(human_bytes, (share.bytes, share.only_bytes, share.evicted_bytes))
        lines.append(row(*sizes, f"{share.inodes:,}", share.name))
    lines.append(
        row(human_bytes(usage.bytes), "", "", f"{usage.inodes:,}", "whole store, as stored")
    )
    show(as_json, usage, lines)


@cas.command()
@_json_option
@with_store
def pack(store: Store, as_json: bool) -> None:
    """Merge packs, and clear what dead writers left."""
    from cas import space

    done = space.pack(store)
    summary = (
        f"packs: {done.packs_before:,} before, {done.packs_after:,} now; "
        f"temporary files cleared: {done.drafts_cleared:,}"
    )
    show(as_json, done, [summary])
    if done.faults:
        raise Damaged("\n".join(_some("", done.faults)))


@cas.command()
@click.argument("dest")
@click.option("--experiment", metavar="NAME", help="Copy only this one, without sealed bytes.")
@click.option("--release", metavar="SEAL", multiple=True, help="Copy this seal's bytes too.")
@click.option("--storage-class", metavar="CLASS", help="S3: for example DEEP_ARCHIVE.")
@click.option("--retain-days", type=click.IntRange(1, 36500), help="S3: Object Lock retention.")
@click.option(
    "--lock-mode",
    type=click.Choice(["governance", "compliance"], case_sensitive=False),
    default="governance",
    help="S3: nobody can lift a compliance lock.",
)
@_json_option
@with_store
def mirror(store: Store, dest: str, as_json: bool, **options: Any) -> None:
    """Copy objects and ledger to a folder or to s3://BUCKET/PREFIX."""
    from cas import mirrors

    _show_copied(as_json, mirrors.mirror(store, dest, **options))


@cas.command()
@click.argument("source")
@click.argument("digests", metavar="[DIGEST...]", nargs=-1)
@_json_option
@with_store
def restore(store: Store, source: str, digests: tuple[str, ...], as_json: bool) -> None:
    """Bring lost, evicted or damaged data back from a mirror."""
    from cas import mirrors

    _show_copied(as_json, mirrors.restore(store, source, digests))


@cas.command()
@click.argument("location_of_mirror", metavar="MIRROR")
@click.argument("digests", metavar="DIGEST...", nargs=-1, required=True)
@_json_option
@with_store
def evict(store: Store, location_of_mirror: str, digests: tuple[str, ...], as_json: bool) -> None:
    """Drop large files, after reading MIRROR's copies back."""
    from cas import eviction

    done = eviction.evict(store, location_of_mirror, digests)
    show(
        as_json,
        done,
        [f"evicted {_count(len(done.objects), 'object')} ({human_bytes(done.bytes)})"],
    )


def _show_copied(as_json: bool, done: Copied) -> None:
    lines = [
        f"copied {_count(done.objects, 'object')} ({human_bytes(done.bytes)}) "
        f"and {_count(done.records, 'record')}",
        *(f"withheld {label}" for label in done.withheld),
        *_some("set aside damaged", done.set_aside),
    ]
    show(as_json, done, lines)
    if done.faults:
        raise Damaged(
            "\n".join(["not everything was copied:", *_some(" ", done.faults + done.cold)])
        )
    if done.cold:
        raise Cold("\n".join(["run this again later:", *_some(" ", done.cold)]))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _some(label: str, items: list[str]) -> list[str]:
    more = [f"{len(items) - 5:,} more (--json lists all)"] if len(items) > 5 else []
    return [f"{label} {item}" for item in items[:5] + more]


def main() -> None:
    gc.set_threshold(100_000)  # commands make many small objects, and hardly any cycles
    run(cas)
