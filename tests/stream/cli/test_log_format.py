import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.stream.kafka.service import COMMAND

HOSTILE = "a\nb\x1b[2J\x7f\x9b\u2028\u202e é"
PROGRAM = f"""
import logging, sys, threading, warnings
from priorflow.stream.cli import logs
logs.configure(sys.argv[1], False)
logging.getLogger("priorflow.test").info("%s", {HOSTILE!r})
logging.getLogger("kafka.client").error("a retry")
warnings.warn("careful")
thread = threading.Thread(target=lambda: [][0])
thread.start(), thread.join()
1 / 0
"""


def errors_of(*command, **environment):
    done = subprocess.run(command, capture_output=True, env=os.environ | environment, check=False)
    return done.stderr.decode()


def test_every_line_is_json_even_for_warnings_and_crashes():
    began, text = datetime.now(UTC), errors_of(sys.executable, "-c", PROGRAM, "json")
    assert text.replace("\n", "").isprintable()
    message, warning, in_thread, crash = map(json.loads, text.splitlines())
    assert began <= datetime.fromisoformat(message.pop("time")) <= datetime.now(UTC)
    assert message == {"level": "info", "logger": "priorflow.test", "message": HOSTILE}
    assert warning["level"] == "warning" and "careful" in warning["message"]
    assert "IndexError" in in_thread["exception"]
    assert crash["level"] == "critical" and "ZeroDivisionError" in crash["exception"]


def test_plain_logs_hold_no_control_characters():
    text = errors_of(sys.executable, "-c", PROGRAM, "plain")
    assert "[2J" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("options", "environment"),
    [(["--log-format", "json"], {}), ([], {"PRIORFLOW_LOG_FORMAT": "json"})],
)
def test_the_error_that_ends_a_command_is_json_too(tmp_path, options, environment):
    missing = tmp_path / "missing.toml"
    entry = json.loads(errors_of(*COMMAND, *options, "run", "-c", missing, **environment))
    assert entry["level"] == "error" and "missing.toml" in entry["message"]
