import math
import signal
import socket
import subprocess

import pytest

from priorflow.stream.demo import shop
from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.service import COMMAND


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_stops_the_worker_cleanly(service, number):
    with service.traffic():
        process = service.spawn()
        service.until(service.posteriors)
        process.send_signal(number)
        out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, out) == (0, "")
    assert "Traceback" not in err
    assert not service.peer.members(service.name), "it has left the group"
    assert service.spawn("run", "--until-idle").wait(PATIENCE) == 0
    service.assert_exact()


def test_rejections_are_logged_once_for_each_reason_and_counted_at_the_end(service):
    service.feed(10)
    for _ in range(3):
        service.peer.put(service.input, b'{"k": "a", "v": "secret"}')
    error = service.spawn("run", "--until-idle").communicate(timeout=PATIENCE)[1]
    assert error.count('field "v" is not a yes or a no') == 1
    assert "rate: 10 counted, 0 passed over, 3 rejected" in error
    assert "secret" not in error


def test_an_unreachable_broker_is_named(tmp_path):
    config, events = tmp_path / "config.toml", tmp_path / "events.jsonl"
    events.write_text('{"v": 1}\n')
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        config.write_text(
            f'name = "x"\nkafka.bootstrap_servers = "{address}"\n'
            'models.m = { kind = "binary", topic = "t", value = "v" }\n'
        )
        calls = [["run"], ["show"], ["check"], ["send", "t", events], ["state", "reset", "m"]]
        processes = [
            subprocess.Popen([*COMMAND, *call, "-c", config], stderr=subprocess.PIPE, text=True)
            for call in calls
        ]
        errors = [process.communicate(timeout=PATIENCE)[1] for process in processes]
    for process, error in zip(processes, errors, strict=True):
        assert process.returncode == 1
        assert address in error
        assert "priorflow broker" in error
        assert len(error.splitlines()) == 2


def test_deleted_input_stops_the_worker_until_the_loss_is_accepted(service):
    service.feed()
    service.drain()
    service.peer.delete(service.input)
    service.peer.create(service.input, 2)
    service.reconnect()
    service.feed()
    refused = service.spawn("run", "--until-idle")
    error = refused.communicate(timeout=PATIENCE)[1]
    assert refused.returncode == 1
    assert f"{service.input} was deleted and made again" in error
    assert "--accept-loss" in error
    assert "Traceback" not in error
    assert service.spawn("run", "--until-idle", "--accept-loss").wait(PATIENCE) == 0
    service.assert_exact()


def test_the_kafka_demo_ends_by_itself_at_the_true_rates(local_kafka):
    call = [*COMMAND, "demo", "--kafka", "--seconds", "3"]
    done = subprocess.run(call, capture_output=True, text=True, timeout=300, check=True)
    rows = {tuple(row[:3]): row[3:] for row in map(str.split, done.stdout.splitlines())}
    rates = {("ctr", item, "yes"): rate for item, rate in shop.POPULAR.items()}
    for key, mix in shop.STATUS_RATES.items():
        rates |= {("status", key, status): rate for status, rate in mix.items()}
    assert 0.01 < float(rows["ctr", "item-300", "yes"][1]) < 0.15  # It has had a few views.
    for name, rate in rates.items():
        _, estimate, *_, shown = rows[name]
        n = sum(int(row[0].replace(",", "")) for at, row in rows.items() if at[:2] == name[:2])
        assert float(shown) == rate
        assert n > 5000
        assert abs(float(estimate) - rate) < 6 * math.sqrt(rate * (1 - rate) / n)
