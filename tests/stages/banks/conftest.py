import json

import pytest

from stages.banks import load_bank


@pytest.fixture
def bank(tmp_path):
    """Loads rows, or bytes, as a bank."""

    def load(*rows, name="bank", domain=None):
        lines = (row if isinstance(row, bytes) else f"{json.dumps(row)}\n".encode() for row in rows)
        (tmp_path / name).write_bytes(b"".join(lines))
        return load_bank(tmp_path / name, name=name, domain=domain)

    return load
