"""These routes read posteriors, alerts and incidents."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal, cast

import msgspec
from fastapi import FastAPI, Query, Response

from priorflow.stream import limits
from priorflow.stream.live.parameters import BadArgument, PlainKey, plain_key
from priorflow.stream.serve.api import schemas
from priorflow.stream.serve.api.responses import age, answer, unready
from priorflow.stream.serve.backends.backend import Backend
from priorflow.stream.serve.backends.recent_activity import KEPT
from priorflow.stream.serve.listing.incident_page import incident_page
from priorflow.stream.serve.listing.listing import Listing, Sort

KeyParts = Annotated[list[str] | None, Query(description="Once for each path of the model's key.")]
Since = Annotated[
    str | None,
    Query(
        description="Only alerts of this `time` or later. ISO 8601, in UTC if it has no offset.",
        examples=["2027-01-01T10:00:00Z"],
    ),
]


def add_reads(app: FastAPI, backend: Backend) -> None:
    view, refused = backend.view, {"model": schemas.Error}
    record = schemas.record_type()
    get = partial(app.get, tags=["read"], responses={"4XX": refused, 503: refused})

    def listing(model: str) -> Listing:
        return cast(Listing, view.model_view(model).store)

    def key_of(model: str, parts: list[str] | None) -> PlainKey:
        found = view.model_view(model).model
        paths = found.settings.key_paths
        if paths and len(parts or ()) != len(paths):
            wanted = "&".join(f"key=<{path}>" for path in paths)
            raise BadArgument("key", f"model {model!r} takes {wanted}")
        return plain_key(
            found, parts[0] if parts and isinstance(found.settings.key, str) else parts
        )

    @get("/v1/models/{model}/posterior", response_model=record)
    async def posterior(model: str, key: KeyParts = None) -> Response:
        """A key's record, under the newest prior. A key not yet seen gets that, with `n` 0."""
        plain, staleness = key_of(model, key), age(backend.view_freshness)
        return answer(msgspec.Raw(view.record(model, plain)), staleness)

    @get("/v1/models/{model}/posteriors", response_model=schemas.page_type(record))
    def posteriors(
        model: str,
        sort: Sort = "key",
        order: Literal["asc", "desc"] = "asc",
        search: Annotated[str, Query(max_length=limits.KEY_BYTES)] = "",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=limits.PAGE_RECORDS)] = 50,
    ) -> Response:
        """A page of the records whose keys contain `search`, in any letter case."""
        if sort not in (sorts := listing(model).sorts):
            raise BadArgument("sort", f"model {model!r} sorts by {', '.join(sorts)}")
        staleness = age(backend.view_freshness)
        present = view.model_view(model).present
        total, records = listing(model).page(sort, order == "desc", search, offset, limit, present)
        end = offset + len(records)
        page = {"total": total, "next": end if end < total else None, "staleness": staleness}
        return answer(page | {"posteriors": list(map(msgspec.Raw, records))}, staleness)

    @get("/v1/models/{model}/course", response_model=schemas.Course)
    def course(model: str, key: KeyParts = None) -> Response:
        """Where a binary model's key has been lately, oldest first."""
        encoded = msgspec.json.encode(key_of(model, key))
        if not listing(model).has_rate:
            raise BadArgument("model", f"model {model!r} is not binary, so it has no single rate")
        staleness = age(backend.view_freshness)
        points = [
            {
                "time": datetime.fromtimestamp(at, UTC),
                "n": int(n),
                "probability": p,
                "interval": ends,
            }
            for at, n, p, *ends in listing(model).course(encoded).tolist()
        ]
        return answer({"staleness": staleness, "points": points}, staleness)

    @get("/v1/alerts", response_model=schemas.Alerts)
    def alerts(
        model: str | None = None,
        key: KeyParts = None,
        since: Since = None,
        limit: Annotated[int, Query(ge=1, le=KEPT)] = 100,
    ) -> Response:
        """The newest alerts first: all, a model's or a key's."""
        if model is not None:
            view.model_view(model)
        elif key:
            raise BadArgument("key", "a key needs a model")
        plain = key_of(model, key) if model and key else None
        earliest = None if since is None else _since(since)
        staleness = age(backend.activity_freshness)
        found = list(map(msgspec.Raw, backend.activity.alerts(model, plain, limit, earliest)))
        return answer({"staleness": staleness, "alerts": found}, staleness)

    @get("/v1/incidents", response_model=schemas.Incidents)
    def incidents(
        model: str | None = None,
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=limits.PAGE_RECORDS)] = 100,
    ) -> Response:
        """A page of the open incidents, all or a model's. Those that began last come first."""
        names = view.config.models if model is None else [view.model_view(model).model.name]
        staleness = age(backend.view_freshness)
        total, found = incident_page(list(map(listing, names)), offset, limit)
        end = offset + len(found)
        page = {"total": total, "next": end if end < total else None, "staleness": staleness}
        return answer(page | {"incidents": found}, staleness)

    @get("/v1/models", response_model=schemas.Models)
    def models() -> Response:
        """The models and how they fare. It answers even before the server is ready."""
        freshness, activity, standings = backend.view_freshness, backend.activity, backend.standings
        newest, summaries = standings.newest, []
        for name, settings in view.config.models.items():
            reasons, standing = activity.reasons(name, settings.paths), newest.get(name)
            summary = schemas.ModelSummary(
                name=name, kind=settings.kind, topic=settings.topic, key=settings.key,
                rewards=settings.join.topic if settings.join else None, keys=view.count(name),
                rate=standings.rate(name), lag=standing.lag if standing else None,
                paused=standing.paused if standing else None,
                rejected=reasons.total(), sorts=list(listing(name).sorts),
                reasons=[schemas.Reason(reason=r, count=n) for r, n in reasons.most_common(5)],
                resets=bool(settings.drift and settings.drift.reset),
                **view.model_view(name).present.description,
            )  # fmt: skip
            summaries.append(summary)
        staleness = None if unready(freshness) else age(freshness)
        readers = freshness, backend.activity_freshness, backend.standings_freshness
        problems = [each.problem for each in readers] + [each.problem for each in newest.values()]
        body = schemas.Models(
            name=view.config.name, ready=staleness is not None, staleness=staleness,
            problem=next(filter(None, problems), None), models=summaries,
        )  # fmt: skip
        return answer(body.model_dump(), staleness)


def _since(text: str) -> datetime:
    # Without the hyphens, some counts of milliseconds would pass for dates.
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    hint = "; in a URL, + is written %2B" if " " in text else ""
    raise BadArgument("since", f"since: expected an ISO time, such as 2027-01-01T10:00:00Z{hint}")
