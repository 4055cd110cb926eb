import pytest

pytest.register_assert_rewrite("tests.stream.kafka.service")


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
