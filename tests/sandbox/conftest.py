import pytest

from sandbox import Sandbox
from sandbox.client import Client


@pytest.fixture(scope="package", autouse=True)
def _needs_bubblewrap(bubblewrap): ...


@pytest.fixture(scope="package")
def box():
    with Sandbox() as box:
        yield box


@pytest.fixture(scope="package")
def client():
    """Unlike a Sandbox, takes other limits for each program."""
    client = Client()
    yield client
    assert client.close() == ""
