"""These are the parts that the monitors keep, with the layouts that release 0.1.0 stored."""

from priorflow.estimators.monitors import newcomers, rows, seasons, silence, thresholds
from priorflow.stream.models.parts import Part

_STREAM_1 = [
    ("calm_successes", "<f8"), ("calm_failures", "<f8"), ("windows", "<f4", (12,)),
    ("blocks", "<f4", (12,)), ("short_pairs", "<i2"), ("long_pairs", "<i2"), ("phase", "i1"),
]  # fmt: skip
_MIX_1 = [
    ("watched", "<f8"), ("calm", "<f8"), ("round_weight", "<f8"), ("round_time", "<i8"),
    ("round", "<i4"), ("kinds", "<i4"), ("singles", "<i4"), ("since_new", "<i4"),
]  # fmt: skip

# This held up to four weighted events for the next round, and is only read.
Part("weighed", [("weighed", "<f8", (2,)), ("weighed_events", "<i4"), ("weighed_time", "<i8")])

SIGHTINGS = Part("mix-drift", newcomers.KEY_FIELDS, [_MIX_1])
MET = Part(
    "category-drift", newcomers.CATEGORY_FIELDS, [[("in_round", "<f8"), ("met", "i1"), *_STREAM_1]]
)

ROUND, HITS = Part("round", rows.ROUND_FIELDS), Part("hits", rows.HIT_FIELDS)
WATCH = Part("watch", rows.WATCH_FIELDS, sparse=True)
STREAM = Part(
    "drift", rows.STREAM_FIELDS, [[("held_successes", "i1"), ("held_failures", "i1"), *_STREAM_1]],
    sparse=True, source=MET,
)  # fmt: skip
SEASONS = Part("seasons", seasons.FIELDS, sparse=True)
LINE = Part("threshold", thresholds.FIELDS, [[("past_line", "i1")]], sparse=True)

GAPS = Part("gaps", silence.FIELDS, sparse=True)
VOLUME = Part("volume", seasons.FIELDS, sparse=True)
