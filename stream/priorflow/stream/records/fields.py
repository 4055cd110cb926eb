"""These are the fields of the published posteriors. docs/config.md explains them to users."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from priorflow.stream.records.schema import Field, Group, Members, Nested, Nullable, Numbers, Schema

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Time = Annotated[datetime, Meta(tz=True)] | None
Pair = tuple[float, float]
_Share = Annotated[float, Meta(ge=0, le=1.001)]  # with room for rounding

MODEL = Group(Field("model", str, "The model's name."))
KEY = Group(Field("key", str | list[str] | None, "A list where the model's key is one."))
KIND = Group(Field("kind", str, "The model's kind."))
N = Numbers(Field("n", Count, "How many trials were counted, with no weight or fading."))
TIME = Group(Field("time", Time, "The time of the key's newest event."))
HEAD = (MODEL, KEY, KIND, N, TIME)
"""Every record begins with these."""

AS_OF = Group(Field("as_of", Time, "How far the model's events had come. Evidence is faded to it."))
SUCCESSES = Numbers(Field("successes", Count, "How many of those trials were successes."))
PRIOR = Numbers(Field("prior", Pair, "The alpha and beta that it was computed with."))
DISCOUNT = Numbers(Field("discount", float, "Prior and evidence were scaled by this, for doubt."))

INTERVAL = Field("interval", Pair, "The central 95% credible interval.")
PROBABILITY = Field("probability", float, "The probability of this outcome next.")
_ALPHA = Field("alpha", float, "The prior's and the evidence's weight for this outcome.")
_BETA = Field("beta", float, "The same for a failure.")
_SUMMARY = (
    PROBABILITY,
    Field("variance", float, "The posterior variance of the rate."),
    Field("predictive_variance", float, "The variance of the next outcome."),
    INTERVAL,
    Field("ml", float | None, "The maximum-likelihood estimate, which takes no prior."),
    Field("map", float | None, "The posterior's mode."),
)
RATE = Numbers(_ALPHA, _BETA, *_SUMMARY)
PENDING = Numbers(Field("pending", int, "Impressions that still wait for a reward."))

_LATEST = Field("n", Count, "How many of the latest trials these figures cover.")
RECENT_N = Numbers(_LATEST)
RECENT_RATE = Numbers(
    Field("probability", float, "The share of successes among them."),
    Field("expected", float, "The rate that is usual at this hour of the day and week."),
)
RECENT_SHARES = Group(Field("probabilities", dict[str, float], "Each category's share of them."))
EXPECTED_SHARES = Group(Field("expected", dict[str, float], "The shares usual at this hour."))
_RECENT_DOC = "The latest events, or null while there are too few to watch."
RECENT = Nullable("recent", Schema("Recent", RECENT_N, RECENT_RATE), _RECENT_DOC)
RECENT_MIX = Nullable(
    "recent", Schema("RecentMix", RECENT_N, RECENT_SHARES, EXPECTED_SHARES), _RECENT_DOC
)
INCIDENTS = Group(Field("incidents", list[str], "The types of the incidents that are open."))
OPEN_INCIDENTS = Group(
    Field("open_incidents", list[dict[str, str | float | None]], "Each one's id, start and peak.")
)
WATCHED = (INCIDENTS, OPEN_INCIDENTS)

SHARE = Numbers(_ALPHA, *_SUMMARY)
SHARE_PRIOR = Numbers(Field("prior", float, "The alpha that it was computed with."))
_ESTIMATE = Schema("Estimate", SHARE, N, SHARE_PRIOR, optional=[N, SHARE_PRIOR])
CATEGORIES = Members("categories", _ESTIMATE, "The estimate for each category.")
UNSEEN = Nested("unseen", _ESTIMATE, "The estimate for all the categories that it does not name.")

WINNER = Group(Field("winner", str | None, "The arm that has beaten all the others."))
UNCOUNTED = Numbers(Field("uncounted", Count, "Trials of arms beyond `max_arms`."))
ALLOCATION = Numbers(
    Field("p_best", float, "The probability that this arm is the best."),
    Field("expected_loss", float, "The rate that choosing this arm is expected to give up."),
    Field("share", _Share, "The share of the traffic that this arm should get."),
)
_ARM = Schema("Arm", N, SUCCESSES, RATE, ALLOCATION, PENDING, RECENT, optional=[SUCCESSES, RECENT])
ARMS = Members("arms", _ARM, "The estimate for each arm.")
