"""`state reset` and `state import`: one transaction each, by the group's only member."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain

from priorflow.stream.columns.index import ABSENT, Index
from priorflow.stream.columns.murmur import groups, partition_of
from priorflow.stream.columns.texts import Records, Texts
from priorflow.stream.config import Config
from priorflow.stream.engine import rows
from priorflow.stream.engine.checkpoints import Control, Place, Progress
from priorflow.stream.engine.exports import Exported
from priorflow.stream.engine.messages import Write
from priorflow.stream.engine.shard import PARKED, Shard
from priorflow.stream.engine.tasks import Commit, Tasks
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.member import SESSION_SECONDS
from priorflow.stream.kafka.session import Session
from priorflow.stream.models import Model
from priorflow.stream.models.model import key_prefix

_TRANSACTION_SECONDS = 120


def reset_model(config: Config, name: str) -> None:
    """Works for a model whose settings have changed, or that the config lacks."""
    prefix, topics = key_prefix(name), config.topics
    # With no model known, draining parks every block, and no setting can disagree.
    with _exclusive(config, {}) as session:
        control = session.archive.control()
        shards = list(session.tasks.shards.values())
        if name not in config.models and not control.of(name):
            raise Failure(f"there is no model {name!r}, in the config or in the stored state")
        keys = {Place(topics.state, shard.number): Index() for shard in shards}
        for fetch in session.archive.scan(list(keys)):
            found = fetch.records.keys
            own = found.starts_with(prefix) | found.starts_with(PARKED + prefix)
            keys[fetch.place].add(found.take(own))
        writes = []
        for place, index in keys.items():
            published = index.texts.take(index.texts.starts_with(prefix))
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
    """Its past events are not read again."""
    with _exclusive(config, {model.name: model}) as session:
        count = 0
        for shard in session.tasks.shards.values():
            table = shard.learners[model.name].table
            slots = table.keys.find(Texts.of([key]))
            table.forget(slots[slots != ABSENT])
            count += int(slots[0] != ABSENT)
        _commit(session, [])
        return count


def load(config: Config, exported: dict[str, Exported]) -> list[str]:
    """Replace the exported keys. Returns the models that also take the export's positions."""
    with _exclusive(config, {name: each.model for name, each in exported.items()}) as session:
        control, shards = session.archive.control(), session.tasks.shards
        present = session.admin.topics(config.inputs)
        changed, resumed = Control(), []
        for model, positions, tables in exported.values():
            for table in tables:
                keys = table.keys.texts
                for number, slots in groups(partition_of(model.message_keys(keys), len(shards))):
                    shard = shards[Place(config.topics.shuffle, number)]
                    _replace(shard, model, Records(keys.take(slots), rows.dump(table, slots)))
            # A model with no positions would read the topic from its start, and count it twice.
            same = [
                at
                for at in positions
                if at.topic in present and present[at.topic].id == at.topic_id
            ]
            if same and not control.of(model.name):
                resumed.append(model.name)
                for at in same:
                    place = Place(at.topic, at.partition)
                    changed[place] = control.setdefault(place, {})
                    sent = [0] * len(shards)
                    changed[place][model.name] = Progress(
                        model.meaning, at.topic_id, 0, at.offset, sent
                    )
        _commit(session, [Write(config.topics.control, 0, changed.records())])
        return resumed


def _replace(shard: Shard, model: Model, records: Records) -> None:
    table = shard.learners[model.name].table
    rows.load(table, records)
    slots = table.slots(records.keys)
    model.prepare(table, slots)
    table.changed[slots] = True


@contextmanager
def _exclusive(config: Config, models: dict[str, Model]) -> Iterator[Session]:
    """A session that owns every shard, with the shuffle drained."""
    running = Failure(
        f"workers of {config.name} are running. Stop them first; one that was killed counts as "
        f"running for {SESSION_SECONDS} s."
    )
    with closing(Admin(config.kafka)) as admin:
        if admin.members(config.name):
            raise running
    tasks, transactional_id = Tasks(config, models), f"{config.name}.{uuid.uuid4().hex[:12]}"
    with Session(tasks, transactional_id, _TRANSACTION_SECONDS, threading.Event()) as session:
        places = session.join()
        if not session.member.alone:
            raise running
        session.restore_shards(places)
        session.reader.read_from(
            {at: shard.checkpoint.offset for at, shard in tasks.shards.items()}
        )
        for fetch in session.reader.until(session.admin.ends(tasks.shards), session.check):
            tasks.shards[fetch.place].receive(fetch)
            if tasks.full:
                session.commit(tasks.commit())
        session.commit(tasks.commit())
        yield session


def _commit(session: Session, writes: list[Write]) -> None:
    for shard in session.tasks.shards.values():
        shard.moved = True
    commit = session.tasks.commit()
    session.commit(Commit(chain(writes, commit.writes), commit.offsets))
