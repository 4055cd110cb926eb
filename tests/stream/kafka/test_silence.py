"""A silence is raised by the clock alone, so this waits out the shortest one: a minute."""

import json
import time


def test_a_silence_opens_with_no_input_and_closes_after_a_restart(service):
    def alerts():
        return [json.loads(each.value()) for each in service.peer.read(service.topic("alerts"))]

    service.rate |= {"time": "ts", "alert": {"silence": True}}
    last = int(time.time())
    for second in range(last - 1200, last + 1):
        service.emit("eu", False, ts=second)
    service.flush()
    worker = service.start()
    service.caught_up()
    time.sleep(max(0, last + 60 - time.time()))
    [opening] = service.until(alerts)
    assert (opening["type"], opening["key"], opening["backfill"]) == ("silence", "eu", False)
    worker.stop()
    service.emit("eu", False, ts=int(time.time()))
    service.flush()
    service.drain()
    [closing] = alerts()[1:]
    assert (closing["type"], closing["closes"], closing["outcome"]) == (
        "resolved",
        "silence",
        "back",
    )
    assert closing["incident"] == opening["incident"]
