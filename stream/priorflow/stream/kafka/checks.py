"""`check`: whether a worker could run on this cluster. It writes nothing."""

import time
from collections.abc import Iterator
from contextlib import closing

from priorflow.stream.config import Config
from priorflow.stream.engine.checkpoints import Control
from priorflow.stream.engine.messages import Fetch
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.state.reader import StateReader
from priorflow.stream.kafka.topics import inputs, own_topics
from priorflow.stream.kafka.worker.session import new_transactional_id
from priorflow.stream.models import models_of

_SAMPLE = 100  # offsets of each partition
_SAMPLE_SECONDS = 3


def problems(config: Config) -> list[str]:
    with closing(Admin(config.kafka)) as admin:
        found, control = list(_access(admin, config)), Control()
        try:
            if not found and admin.topics([config.topics.control]):
                with closing(Reader(config.kafka)) as reader:
                    control = StateReader(config, admin, reader).control()
                    found += _pauses(config, admin, reader, control)
        except Failure as failure:
            found.append(str(failure))
        try:
            found += own_topics.problems(admin, config, control)
        except Failure as failure:
            found.append(str(failure))
        return list(dict.fromkeys(found))  # Each step may meet the same missing permission.


def newest(config: Config) -> Iterator[Fetch]:
    """Yield the last events of the input topics, without waiting for an open transaction to end."""
    with closing(Admin(config.kafka)) as admin, closing(Reader(config.kafka)) as reader:
        extents = admin.extents(admin.places(config.inputs))
        reader.read_from({at: max(e.earliest, e.latest - _SAMPLE) for at, e in extents.items()})
        deadline = time.monotonic() + _SAMPLE_SECONDS
        while unread := [at for at, e in extents.items() if reader.positions[at] < e.latest]:
            reader.hold(extents.keys() - unread)
            fetches = list(reader.poll(0.1))
            if not fetches and time.monotonic() > deadline:
                return
            yield from fetches


def _pauses(config: Config, admin: Admin, reader: Reader, control: Control) -> list[str]:
    """Say which models could not go on from their checkpoints, and why."""
    tasks, found = Tasks(config, models_of(config)), inputs.survey(admin, config.inputs)
    extents = admin.extents(found.places)
    inputs.adopt(tasks, reader, found, extents, control, extents)
    return [f"model {name!r} cannot go on: {pause.reason}" for name, pause in tasks.paused.items()]


def _access(admin: Admin, config: Config) -> Iterator[str]:
    own = config.topics
    needs = {name: {"READ"} for name in config.inputs} | {name: {"WRITE"} for name in own}
    needs |= {name: {"READ", "WRITE"} for name in (own.state, own.control)}
    if config.notify:
        needs |= {name: {"READ", "WRITE"} for name in (own.alerts, config.notify_topic)}
    needs[own.shuffle] = {"READ", "WRITE", "DELETE"}
    for name, operations in needs.items():
        try:
            info = admin.topics([name]).get(name)
            if info:
                for operation in sorted(operations & info.denied):
                    yield f"no permission to {operation} the topic {name}"
            elif name not in config.own_topics:
                yield f"the input topic {name} does not exist"
        except Failure as failure:
            yield str(failure)
    if not admin.may_join(config.name):
        yield f"no permission to READ the group {config.name}"
    if not admin.may_transact(new_transactional_id(config)):
        yield f"no permission to WRITE transactional ids that begin with '{config.name}.'"
