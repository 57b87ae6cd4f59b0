"""disk-objectstore is a library; this gives it the four commands that benchmarks/store.py times."""

import json
import shutil
import sys
from pathlib import Path

from disk_objectstore import Container
from disk_objectstore.utils import LazyOpener


def put(container: Container, listing: Path, source: Path) -> None:
    container.init_container()
    files = sorted(path for path in source.rglob("*") if path.is_file())
    keys = container.add_streamed_objects_to_pack(list(map(LazyOpener, files)), open_streams=True)
    listing.write_text(json.dumps(dict(zip(keys, (path.name for path in files), strict=True))))


def verify(container: Container, listing: Path) -> None:
    sys.exit(not container.validate().is_valid())


def get(container: Container, listing: Path, dest: Path) -> None:
    names = json.loads(listing.read_text())
    dest.mkdir()
    with container.get_objects_stream_and_meta(list(names)) as objects:
        for key, stream, _ in objects:
            with open(dest / names[key], "wb") as file:
                shutil.copyfileobj(stream, file, 1 << 20)


def mirror(container: Container, listing: Path, dest: Path) -> None:
    other = Container(dest)
    other.init_container()
    other.import_objects(list(json.loads(listing.read_text())), container)


if __name__ == "__main__":
    command, home, *paths = sys.argv[1:]
    commands = {"put": put, "verify": verify, "get": get, "mirror": mirror}
    commands[command](Container(home), Path(f"{home}.json"), *map(Path, paths))
