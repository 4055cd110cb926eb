"""The inputs that are measured, and the models that are learned from each."""

from dataclasses import dataclass, replace
from typing import Literal

PARTITIONS = 12
PAGES = 1_000
USERS = 10_000
ACTIONS = [f"action-{i}" for i in range(20)]


@dataclass(frozen=True)
class Model:
    """`key` and `value` name columns of `events.Events`. A binary model has no categories."""

    name: str
    key: str
    value: str
    categories: list[str] | None = None
    half_life_seconds: int | None = None


CTR = Model("ctr", key="item", value="clicked")
MIX = Model("mix", key="page", value="action", categories=ACTIONS)
KEEN = Model("keen", key="user", value="clicked")


@dataclass(frozen=True)
class Workload:
    title: str
    models: tuple[Model, ...] = (CTR,)
    # The field that producers use as the message key.
    keyed_by: str | None = "item"
    items: int = 10_000
    draw: Literal["zipf", "uniform", "in turn"] = "zipf"
    # Records in a producer's batches, in turn. 100 about fill the Java client's default 16 KiB.
    batch_sizes: tuple[int, ...] = (100,)
    # The most events in one backlog. After so many, the same events come round again.
    max_events: int = 10_000_000
    bad_share: float = 0.0
    nested: bool = False
    extra_fields: int = 0
    iso_times: bool = False
    item_prefix: str = "item-"
    zstd: bool = False
    # One event in so many is a probe: its item is its own, so its posterior dates its arrival.
    probe_every: int | None = None

    def path(self, column: str) -> str:
        """Where a column is in the JSON."""
        nests = {"item": "view", "page": "view", "action": "outcome", "clicked": "outcome"}
        return f"{nests[column]}.{column}" if self.nested and column in nests else column


KEYED = Workload("binary, 10,000 Zipf keys, already keyed")
UNKEYED = Workload("the same, unkeyed", keyed_by=None)

THROUGHPUT = {
    "keyed": KEYED,
    "unkeyed": UNKEYED,
    "categorical": Workload("categorical, 1,000 keys of 20 categories", (MIX,), keyed_by="page"),
    "three-models": Workload("three models with different keys", (CTR, MIX, KEEN)),
    # The broker takes one batch a partition from each request, so this one is slow to load.
    "tiny-batches": Workload(
        "producer batches of one or two records", batch_sizes=(1, 2), max_events=4_000_000
    ),
    "million-keys": Workload("1,000,000 uniform keys", items=1_000_000, draw="uniform"),
}

CLIFFS = {
    "clean": Workload("clean"),
    "bad": Workload("1% bad events", bad_share=0.01),
    "nested": Workload("nested events", nested=True),
    "wide": Workload("2 KB events", extra_fields=40, batch_sizes=(8,), max_events=1_500_000),
    "fading": Workload(
        "ISO times with fading", (replace(CTR, half_life_seconds=3600),), iso_times=True
    ),
    "non-ascii": Workload("non-ASCII keys", item_prefix="商品-é"),
    "zstd": Workload("zstd", zstd=True),
}
