import os

import pytest

from engine import Engine


@pytest.fixture
def image():
    return os.environ["WEIR_IMAGE"]


@pytest.fixture
def engine():
    with Engine() as engine:
        yield engine


@pytest.fixture
def mounted(tmp_path):
    """A directory that the image's user can read."""
    tmp_path.chmod(0o755)
    return tmp_path
