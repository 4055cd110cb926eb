"""These models describe the bodies of requests and responses.

Records go out as JSON that is ready, and only their description comes from here.
"""

from datetime import datetime
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model

from priorflow.stream import limits
from priorflow.stream.live.parameters import MAX_COUNT
from priorflow.stream.models import KINDS
from priorflow.stream.records import alerts, schema
from priorflow.stream.serve.listing.listing import Sort

# The view checks these by the rules for events, so pydantic only describes them.
_LABEL = {"type": ["string", "number", "boolean"]}
Label = Annotated[Any, WithJsonSchema(_LABEL)]
Key = Annotated[
    Any, WithJsonSchema({"anyOf": [_LABEL, {"type": "array", "items": _LABEL}, {"type": "null"}]})
]
Staleness = Annotated[float, Field(description="All published this many seconds ago is in here.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ChoiceRequest(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"key": "sale"}]})

    key: Key = Field(None, description="A list where the model's key is a list of paths.")
    arms: list[Label] | None = Field(
        None, max_length=limits.CATEGORIES, description="Choose among these. New arms may be named."
    )
    count: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Choose this many arms, and answer with `choices`."
    )
    unit: Label = Field(None, description="Gets the same arm for as long as the record stands.")
    fields: dict[str, Any] | None = Field(None, description="Further fields for the impression.")
    log: bool = Field(True, description="False chooses without logging an impression.")


class Chosen(BaseModel):
    arm: str
    propensity: float = Field(description="The probability with which this arm was chosen.")
    id: str = Field(description="The impression's id, for its reward.")


class Slate(BaseModel):
    choices: list[Chosen] = Field(description="No arm comes twice, and their order is shuffled.")


class RewardRequest(Body):
    id: Label = Field(examples=["the id that choose gave"])


class Accepted(BaseModel):
    accepted: int = Field(description="How many events Kafka has taken.")


class Rewarded(Accepted):
    late: bool = Field(False, description="True where the id shows that its window has passed.")
    warning: str | None = Field(None, description="Says so in words.")


class Error(BaseModel):
    error: str
    field: str | None = Field(description="The part of the request that is at fault.")


class Unwritten(Error):
    written: Literal[False] | None = Field(None, description="Null if Kafka may have the events.")


class Reason(BaseModel):
    reason: str
    count: int


class Score(BaseModel):
    log_loss: float = Field(description="Of its predictions, each made before its event.")
    baseline: float = Field(description="The same for one running rate or mix, with no keys.")
    predicted: float | None = Field(description="The mean prediction, for a binary model.")
    observed: float | None = Field(description="The mean outcome of the same events.")


class ModelSummary(BaseModel):
    name: str
    model: str = Field(description="The name again, as records and `replay` have it.")
    kind: str = Field(examples=list(KINDS))
    topic: str
    key: str | list[str] | None = Field(description="The path or paths of its key.")
    rewards: str | None = Field(description="The topic of its join.")
    keys: int
    rate: float | None = Field(description="Messages of its topic that it reads in a second.")
    lag: int | None = Field(description="Messages that it has not read yet.")
    paused: str | None = Field(description="Why workers cannot go on with it.")
    rejected: int = Field(description="Its part of the service's newest 10,000 rejections.")
    reasons: list[Reason]
    sorts: list[Sort]
    prior: tuple[float, float] | dict[str, float] | None = Field(
        description="Alpha and beta for a key of which nothing is known, or each category's alpha."
    )
    half_life: float | None = Field(description="The shortest of `half_lives`.")
    half_lives: list[float | None] = Field(
        description="Seconds, or null for never: the model's, each parent's and the keys'."
    )
    resets: bool = Field(description="Whether a change makes a key's evidence start again.")
    score: Score | None = Field(description="Null for a bandit, and until an event is scored.")


class Models(BaseModel):
    name: str
    ready: bool
    staleness: Staleness | None
    problem: str | None
    models: list[ModelSummary]


def record_type() -> Any:
    """Return the type of a record of any kind, built from the kinds' schemas."""
    made: dict[str, Any] = {}

    def make(name: str, members: list[schema.Field]) -> Any:
        typed: Any = {
            each.name: (each.type, Field(None if each.optional else ..., description=each.doc))
            for each in members
        }
        return made.setdefault(name, create_model(name, **typed))

    records = [
        make(kind.record.name, kind.record.fields(make, kind=Literal[name]))
        for name, kind in KINDS.items()
    ]
    return Annotated[reduce(or_, records), Field(discriminator="kind")]


class Posteriors(BaseModel):
    total: int = Field(description="How many keys match.")
    next: int | None = Field(description="The offset of the next page, if there is one.")
    staleness: Staleness


def page_type(record: Any) -> type[Posteriors]:
    return create_model("Posteriors", __base__=Posteriors, posteriors=list[record])


class Point(BaseModel):
    time: datetime
    n: int
    probability: float
    interval: tuple[float, float]


class Course(BaseModel):
    staleness: Staleness
    points: list[Point]


class Alert(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str
    key: str | list[str] | None
    n: int
    time: datetime | None
    id: str | None = Field(None, description="Alerts of release 0.1.0 lack this and `backfill`.")
    backfill: bool | None = Field(None, description="Whether it was raised over an hour late.")
    type: str = Field(description="A later release may add types.", examples=list(alerts.types()))


class Alerts(BaseModel):
    staleness: Staleness
    alerts: list[Alert]


class RecentRate(BaseModel):
    n: int = Field(description="How many of the latest trials these figures cover.")
    probability: float
    expected: float = Field(description="The rate that is usual at this hour of the day and week.")


class RecentShares(BaseModel):
    n: int
    probabilities: dict[str, float]
    expected: dict[str, float]


class Incident(BaseModel):
    model: str
    key: str | list[str] | None
    incident: str = Field(description="The alerts that open and close it have this too.")
    type: str = Field(description="That of its opening alert.", examples=list(alerts.OPENING))
    since: datetime | None = Field(description="Its estimated start.")
    arm: str | None = None
    category: str | None = Field(None, description="The one whose share `peak` is.")
    line: float | None = None
    direction: alerts.Direction | None = None
    peak: float | None = Field(None, description="The worst rate so far.")
    recent: RecentRate | RecentShares | None = Field(description="The arm's, or else the key's.")


class Incidents(BaseModel):
    total: int = Field(description="How many are open.")
    next: int | None = Field(description="The offset of the next page, if there is one.")
    staleness: Staleness
    incidents: list[Incident]
