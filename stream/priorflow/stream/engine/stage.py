"""A stage is one stop of a model's events in a shard."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

from priorflow.stream.columns import Mask
from priorflow.stream.columns.texts import Records
from priorflow.stream.engine.blocks import Block
from priorflow.stream.engine.checkpoints import ModelCheckpoint
from priorflow.stream.engine.room import Room
from priorflow.stream.models import Model
from priorflow.stream.models.events import Events, Layout


class Stage(ABC):
    """A stage takes blocks from its `feeds`, and keeps state of its own.

    A model's first stage reads its input topics. Each but the last sends blocks on through the
    shuffle, as the feed `OUTPUT`, so each may spread the events over the shards in its own way. The
    last is always the `Learner`.

    A commit calls `take` for each block that it has room for, then `learn`, and then `commit`.
    Chores that no block asks for take their room in `learn`, and go on in the next commit where it
    runs out.
    """

    PREFIX: ClassVar[bytes] = b""
    """The keys of its state records begin with this, and then with `["model",`."""
    OUTPUT: ClassVar[str] = ""
    TAG: ClassVar[str] = ""
    """Its part of the model's checkpoint has this tag."""

    def __init__(self, model: Model, shard: int, feeds: dict[str, Layout]) -> None:
        self.model, self.shard, self.feeds = model, shard, feeds
        self.checkpoint = ModelCheckpoint.fresh(model)
        self.unordered = False
        """Whether it has taken events ahead of older ones that another worker has yet to send."""
        self.now = 0
        """The clock's time of the present commit, in microseconds."""

    @classmethod
    def serves(cls, model: Model) -> bool:
        """Tell whether a model's settings ask for this stage."""
        return True

    @property
    def horizon(self) -> int:
        """The event time before which all of its feeds have delivered."""
        return self.checkpoint.horizon(self.feeds)

    @property
    @abstractmethod
    def has_chores(self) -> bool: ...

    @property
    @abstractmethod
    def records(self) -> int:
        """How many state records it has."""

    @abstractmethod
    def open(self, stored: dict[bytes, bytes]) -> None:
        """End the restore, once `checkpoint` is set. `stored` has the records under `PREFIX`."""

    @abstractmethod
    def can_wait(self, block: Block) -> bool:
        """Tell whether readers lose little if this block waits for a second."""

    @abstractmethod
    def take(self, block: Block, events: Events, room: Room) -> Mask | None:
        """Keep the block's events that fit. Mark those, or return None if all of them did."""

    @abstractmethod
    def learn(self, room: Room) -> list[tuple[int, Records]]:
        """Apply the events that it took, do the chores, and return the blocks for each shard."""

    @abstractmethod
    def commit(self) -> Iterator[tuple[Records | None, Records]]:
        """Yield the state records that have changed, after the posteriors that go with them."""

    def take_dropped(self) -> Counter[str]:
        """Return how many events it has dropped for each reason, and reset the counts."""
        return Counter()
