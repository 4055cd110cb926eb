"""A desk hosts delivery with a dict for a store, a clock that tests move, and no threads."""

import json
from concurrent.futures import Future

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.notify.alert import read
from priorflow.stream.notify.courier import Courier
from priorflow.stream.notify.enrolment import Enrolment
from priorflow.stream.notify.ledger import Ledger
from priorflow.stream.notify.receivers import open_receiver
from priorflow.stream.notify.receivers.base import Receiver
from priorflow.stream.notify.stats import ReceiverStats


class Recorder(Receiver):
    def __init__(self, settings):
        super().__init__("shop", "recorder", settings)
        self.messages, self.tries, self.refuse = [], [], lambda message: None

    @property
    def alerts(self):
        return [alert for message in self.messages for alert in message]

    def send(self, message, now):
        self.tries.append(now)
        if error := self.refuse(message):
            raise error
        self.messages.append([entry.alert.fields for entry in message.entries])


def at_once(errand):
    result = Future()
    try:
        result.set_result(errand())
    except Exception as error:
        result.set_exception(error)
    return result


class Desk:
    def __init__(self, *tables, real=False, now=1_800_000_000):
        self.records, self.now, self._real = {}, now, real
        self.restart(*tables)

    def restart(self, *tables, models=("rate", "other"), launch=at_once):
        """Drop all that was not stored, and go on with these `notify` tables."""
        settings = [NotifySettings(**{"to": "webhook", "url": "a"} | t) for t in tables or [{}]]
        self.receivers = [
            open_receiver("shop", 1, each) if self._real else Recorder(each) for each in settings
        ]
        self.ledger = Ledger(self.records, models, self.now)
        outboxes = self.ledger.enrol([Enrolment.of("shop", each) for each in settings], self.now)
        self.stats = [ReceiverStats() for _ in settings]
        parts = zip(self.receivers, outboxes, self.stats, strict=True)
        self.couriers = [Courier(*each, launch) for each in parts]
        self.receiver = self.receivers[0]
        self.step()

    def publish(self, *alerts, age=0):
        for alert in alerts:
            self.ledger.take(read(json.dumps(alert).encode()), self.now - age, self.now)
        self.step()

    def step(self):
        self.ledger.sweep(self.now)
        for courier in self.couriers:
            courier.collect(self.now)
            courier.prepare(self.now)
        records = self.records | self.ledger.changes()
        self.records = {name: value for name, value in records.items() if value is not None}
        for courier in self.couriers:
            courier.depart()

    def wait(self, seconds=35):
        for _ in range(seconds):
            self.now += 1
            self.step()

    def catch_up(self, model="rate", flowing=False):
        self.ledger.caught_up(model, self.now, flowing, self.now)
        self.wait()
