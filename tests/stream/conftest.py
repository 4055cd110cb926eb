import sys
from pathlib import Path
from unittest.mock import patch

import pytest

pytest.register_assert_rewrite("tests.stream.kafka.service")
collect_ignore = ["models/outside"]  # Importing it would register its kind for every test.


@pytest.fixture
def service(bootstrap, tmp_path):
    from tests.stream.kafka.service import Service

    with Service(bootstrap, tmp_path) as service:
        yield service


@pytest.fixture
def registry():
    from tests.stream.kafka.mock_registry import MockRegistry

    mock = MockRegistry()
    yield mock
    mock.close()


@pytest.fixture
def outside_kind(monkeypatch):
    """The package with the kind `poisson` is installed for the length of a test."""
    from priorflow.stream.config.models import SETTINGS
    from priorflow.stream.models import KINDS
    from priorflow.stream.models.parts import Part

    monkeypatch.syspath_prepend(Path(__file__).with_name("models") / "outside")
    with patch.dict(SETTINGS), patch.dict(KINDS), patch.dict(Part.KNOWN):
        yield
    sys.modules.pop("poisson", None)


@pytest.fixture
def hook(monkeypatch):
    from tests.stream.notify.mock_hook import MockHook

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    mock = MockHook()
    yield mock
    mock.close()
