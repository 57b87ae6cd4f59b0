import pytest

from tests.stages import tiny


@pytest.fixture(scope="session")
def olmo(tmp_path_factory):
    """A tiny OLMo 2's folder. Tests must not change it."""
    folder = tmp_path_factory.mktemp("olmo")
    return tiny.write("olmo2", folder, num_hidden_layers=5, max_position_embeddings=512)
