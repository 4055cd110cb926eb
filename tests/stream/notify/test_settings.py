import sys
from typing import get_args

import pytest

from priorflow.stream.cli import main
from priorflow.stream.config import parse
from priorflow.stream.config.notify import AlertType
from priorflow.stream.errors import UsageError
from priorflow.stream.notify.receivers import open_receiver
from priorflow.stream.records import alerts
from tests.stream.notify.mock_hook import SECRET

BASE = {"name": "shop", "models": {"rate": {"kind": "binary", "topic": "in", "value": "v"}}}
URL = f"http://127.0.0.1/{SECRET}"
TOML = """
name = "shop"
models.rate = { kind = "binary", topic = "in", value = "v" }
[[notify]]
to = "webhook"
url = "${PAGER_URL}"
"""


def config(**settings):
    return parse(BASE | {"notify": [{"to": "webhook", "url": URL} | settings]})


def test_every_type_of_alert_can_be_chosen():
    built_in = {
        name for name, found in alerts.types().items() if found[0].__module__ == alerts.__name__
    }
    assert built_in <= set(get_args(AlertType))


def test_only_a_service_with_receivers_has_their_topic():
    assert set(config().own_topics) - set(parse(BASE).own_topics) == {"shop.notify"}


def test_a_config_does_not_show_the_url():
    assert SECRET not in f"{config()!r} {config().notify[0].model_dump_json()}"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"to": "slack"}, "notify.to: input should be 'webhook'"),
        ({"models": ["rates"]}, "no model 'rates'"),
        ({"types": ["drifts"]}, "notify.types"),
        ({"types": []}, "notify.types"),
        ({"group_for": 30}, "notify.group_for: expected a duration"),
        ({"model": ["rate"], "url": "${NO_SUCH_URL}"}, "did you mean 'models'"),
    ],
)
def test_a_mistake_is_named(settings, words):
    with pytest.raises(UsageError, match=words):
        config(**settings)


def test_single_brackets_are_explained():
    with pytest.raises(UsageError, match="two brackets"):
        parse(BASE | {"notify": {"to": "webhook", "url": "${NO_SUCH_URL}"}})


@pytest.mark.parametrize("name", ["to", "url", "models", "types", "group_for"])
def test_only_a_process_that_delivers_needs_the_variables(name):
    [settings] = config(**{name: ["${NOT_SET}"] if name.endswith("s") else "${NOT_SET}"}).notify
    with pytest.raises(UsageError, match="notify 1: the environment variable NOT_SET is not set"):
        open_receiver("shop", 1, settings)


@pytest.mark.parametrize("to", ["webhook", "alertmanager", "apprise"])
@pytest.mark.parametrize("url", ["", SECRET, f"nosuch://127.0.0.1/{SECRET}", f"http://[{SECRET}"])
def test_a_bad_url_is_refused_and_not_quoted(to, url, caplog):
    caplog.set_level(1)
    with pytest.raises(UsageError, match="notify 1: url: ") as raised:
        open_receiver("shop", 1, config(to=to, url=url).notify[0])
    assert SECRET not in f"{raised.value}{caplog.text}"


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "priorflow.stream.notify.receivers.apprise", raising=False)
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(UsageError, match=r"priorflow\[apprise\]"):
        open_receiver("shop", 1, config(to="apprise").notify[0])


def test_check_judges_a_url_where_the_environment_gives_one(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "shop.toml").write_text(TOML)
    (events := tmp_path / "events.jsonl").write_text('{"v": true}\n')
    monkeypatch.delenv("PAGER_URL", raising=False)
    assert main(["check", "-c", str(path), str(events)]) == 0
    assert "notify 1: not checked, since PAGER_URL is not set" in capsys.readouterr().out
    monkeypatch.setenv("PAGER_URL", SECRET)
    assert main(["check", "-c", str(path), str(events)]) == 2
    assert "notify 1: url: expected a URL" in capsys.readouterr().err
