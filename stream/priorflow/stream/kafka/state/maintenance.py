"""`state reset` and `state import`: one transaction each, by the group's only member."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import Enum, auto
from itertools import chain
from typing import cast

import numpy as np

from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.murmur import groups, partition_of
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine import key_records
from priorflow.stream.engine.checkpoints import Control, Progress, TopicPartition
from priorflow.stream.engine.imports import Exported
from priorflow.stream.engine.join.joiner import Joiner
from priorflow.stream.engine.messages import Write
from priorflow.stream.engine.outbox import shards_of
from priorflow.stream.engine.shard import PREFIXES, Shard
from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.member import SESSION_SECONDS
from priorflow.stream.kafka.notify.store import note_reset
from priorflow.stream.kafka.topics.inputs import identity
from priorflow.stream.kafka.worker.session import Session, new_transactional_id
from priorflow.stream.models import Model
from priorflow.stream.models.families.delayed_rates import forget_pending
from priorflow.stream.models.model import key_prefix

_TRANSACTION_SECONDS = 120


class Sequel(Enum):
    """How a model's reading goes on after an import."""

    RESUMES = auto()
    SKIPS = auto()
    UNRELATED = auto()


def reset_model(config: Config, name: str) -> None:
    """Delete a model's state, posteriors and checkpoints, so that it starts afresh.

    It also works for a model whose settings have changed, or that the config lacks.
    """
    prefix, topics = key_prefix(name), config.topics
    # With no model known, draining parks every block, and no setting can disagree.
    with _exclusive(config, {}) as session:
        control = session.state_reader.control()
        shards = list(session.tasks.shards.values())
        if name not in config.models and not control.of(name):
            raise Failure(f"there is no model {name!r}, in the config or in the stored state")
        keys = {TopicPartition(topics.state, shard.number): Index() for shard in shards}
        keys[session.tasks.priors] = Index()
        for fetch in session.state_reader.scan(list(keys)):
            found = fetch.records.keys
            own = np.any([found.starts_with(kind + prefix) for kind in PREFIXES], axis=0)
            keys[fetch.place].add(found.take(own))
        writes = note_reset(config, session.admin, name)
        for place, index in keys.items():
            published = index.texts.take(
                index.texts.starts_with(prefix) & (place.topic == topics.state)
            )
            writes.append(Write(*place, Records(index.texts, Texts.nulls(index.size))))
            writes.append(
                Write(topics.posteriors, None, Records(published, Texts.nulls(len(published))))
            )
        for shard in shards:
            shard.checkpoint.models.pop(name, None)
        changed = Control({place: control[place] for place in control.of(name)})
        for models in changed.values():
            del models[name]
        _commit(session, [*writes, Write(topics.control, 0, changed.records())])


def reset_key(config: Config, model: Model, key: bytes) -> int:
    """Forget one key, and return 1 if it existed or else 0. Its past events are not read again."""
    with _exclusive(config, {model.name: model}) as session:
        count = 0
        for shard in session.tasks.shards.values():
            table = shard.models[model.name].table
            slots = table.keys.find(Texts.of([key]))
            model.forget(table, slots[slots != ABSENT])
            count += int(slots[0] != ABSENT)
        _commit(session, note_reset(config, session.admin, model.name, key))
        return count


def load(config: Config, exported: dict[str, Exported]) -> dict[str, Sequel]:
    """Replace the exported keys. A model that has read nothing takes the export's positions."""
    with _exclusive(config, {name: each.model for name, each in exported.items()}) as session:
        control, shards = session.state_reader.control(), session.tasks.shards
        extents = session.admin.extents(session.watch.refresh().places)
        stands = identity(session.side_reader, extents)
        changed, sequels = Control(), {}
        for model, positions, tables, *_ in exported.values():
            if model.settings.join:
                _reopen(session, control, exported[model.name])
            for table in tables:
                keys = table.keys.texts
                for number, slots in groups(partition_of(model.message_keys(keys), len(shards))):
                    shard = shards[TopicPartition(config.topics.shuffle, number)]
                    _replace(
                        shard, model, Records(keys.take(slots), key_records.dump(table, slots))
                    )
            # A model with no positions would read the topic from its start, and count it twice.
            same = {
                place: at
                for at in positions
                if (place := TopicPartition(at.topic, at.partition)) in extents
            }
            others = {place.topic for place, at in same.items() if not stands(place, at.topic_id)}
            same = {place: at for place, at in same.items() if place.topic not in others}
            own = control.current(model)
            if not same:
                sequels[model.name] = Sequel.UNRELATED
            elif own:
                unmoved = {p: at.offset for p, at in own.items()} == {
                    p: at.offset for p, at in same.items()
                }
                sequels[model.name] = Sequel.RESUMES if unmoved else Sequel.SKIPS
            else:
                sequels[model.name] = Sequel.RESUMES
                for place, at in same.items():
                    old = control.setdefault(place, {}).get(model.name)
                    sent = old.sent if old else [0] * len(shards)
                    own[place] = Progress(model.state_fingerprint, at.topic_id, 0, at.offset, sent)
            for place, progress in own.items():
                progress.counted, progress.fingerprint = True, model.state_fingerprint
                changed[place] = control[place]
                changed[place][model.name] = progress
        _commit(session, [Write(config.topics.control, 0, changed.records())])
        _drain(session)
        return sequels


def _reopen(session: Session, control: Control, exported: Exported) -> None:
    """Load a join's exported windows.

    The keys' pending counts are cleared, since the windows report them anew.
    """
    model, shards = exported.model, session.tasks.shards
    if control.current(model):
        raise Failure(
            f"model {model.name!r} has a join, whose open windows cannot be merged with an "
            f"export's.\nEmpty it first with `priorflow state reset -c CONFIG {model.name}`."
        )
    for table in exported.tables:
        forget_pending(table)
    for events, horizon in exported.windows:
        for number, part in groups(shards_of(model, events, len(shards))):
            shard = shards[TopicPartition(session.config.topics.shuffle, number)]
            cast(Joiner, shard.models[model.name].stages[0]).windows.reopen(
                events.take(part), horizon
            )


def _replace(shard: Shard, model: Model, records: Records) -> None:
    table = shard.models[model.name].table
    key_records.load(model, table, records)
    slots = table.slots(records.keys)
    model.prepare(table, slots)
    table.changed[slots] = True


@contextmanager
def _exclusive(config: Config, models: dict[str, Model]) -> Iterator[Session]:
    """Yield a session that owns every shard, with the shuffle drained."""
    running = Failure(
        f"workers of {config.name} are running. Stop them first; one that was killed counts as "
        f"running for {SESSION_SECONDS} s."
    )
    with closing(Admin(config.kafka)) as admin:
        if admin.members(config.name):
            raise running
    tasks, transactional_id = Tasks(config, models), new_transactional_id(config)
    with Session(tasks, transactional_id, _TRANSACTION_SECONDS, threading.Event()) as session:
        places = session.join()
        if not session.member.alone:
            raise running
        session.restore_shards(places)
        _drain(session)
        yield session


def _drain(session: Session) -> None:
    tasks = session.tasks
    for _ in range(tasks.hops):
        session.reader.read_from({at: s.inbox.position for at, s in tasks.shards.items()})
        for fetch in session.reader.until(session.admin.ends(tasks.shards), session.check):
            tasks.shards[fetch.place].receive(fetch)
            if tasks.full:
                session.commit(tasks.commit())
        session.commit(tasks.commit())


def _commit(session: Session, writes: list[Write]) -> None:
    for shard in session.tasks.shards.values():
        shard.moved = True
        for each in shard.models.values():
            each.learner.refit(always=True)
    commit = session.tasks.commit()
    session.commit(commit._replace(writes=chain(writes, commit.writes)))
