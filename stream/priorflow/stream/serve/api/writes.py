"""These routes choose an arm, and put events on Kafka."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.routing import APIRoute

from priorflow.stream import limits
from priorflow.stream.live.parameters import BadArgument, text
from priorflow.stream.serve.api import ids, schemas
from priorflow.stream.serve.api.event_builder import EventBuilder
from priorflow.stream.serve.api.responses import age, answer
from priorflow.stream.serve.backends.backend import Backend, Message, Oversize
from priorflow.stream.serve.http.guard import require_writer
from priorflow.stream.serve.http.refusal import Refusal, invalid
from priorflow.stream.serve.http.requests import body_of, plain_post

_DESCRIPTION: dict[str, Any] = {
    "tags": ["write"],
    "responses": {"4XX": {"model": schemas.Error}, 503: {"model": schemas.Unwritten}},
}
_EVENTS = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {
                "anyOf": [{"type": "object"}, {"type": "array", "items": {"type": "object"}}]
            }
        }
    },
}


def add_writes(
    app: FastAPI, backend: Backend, choices: Counter[str], written: Counter[str]
) -> list[APIRoute]:
    """Add the routes, which count `choices` by model and `written` events by topic.

    `choose` and `reward` are plain Starlette routes, so FastAPI neither runs dependencies for them
    nor describes them. Their descriptions are returned, for the OpenAPI document alone.
    """
    view, inputs = backend.view, backend.view.config.inputs
    builders = {name: EventBuilder(each) for name, each in view.config.models.items() if each.join}
    described: list[APIRoute] = []

    def plain(path: str, model: Any) -> Callable[[Any], None]:
        def add(endpoint: Any) -> None:
            app.router.routes.append(plain_post(path, endpoint))
            described.append(
                APIRoute(path, endpoint, methods=["POST"], response_model=model, **_DESCRIPTION)
            )

        return add

    async def publish(
        topic: str, messages: Sequence[Message], field: str, numbered: bool = False
    ) -> None:
        _check_sizes(messages, limits.POSTED_EVENT_BYTES, field, numbered)
        try:
            if messages:
                await backend.publish(topic, messages)
        except Oversize as error:
            _check_sizes(
                messages, error.limit, field, numbered, f", by the max.message.bytes of {topic}"
            )
            raise
        written[topic] += len(messages)

    @plain("/v1/models/{model}/choose", schemas.Chosen | schemas.Slate)
    async def choose(model: str, body: schemas.ChoiceRequest) -> Response:
        """Draw an arm, or `count` of them. With a join, log each impression, and then answer."""
        view.model_view(model)
        staleness = age(backend.view_freshness)
        if body.count is None:
            drawn = [view.choose(model, body.key, arms=body.arms, unit=body.unit)]
        else:
            drawn = view.choose_many(model, body.key, body.count, body.arms, body.unit)
        builder = builders.get(model) if body.log else None
        by_id = {ids.dated() if builder else ids.undated(): choice for choice in drawn}
        if builder:
            require_writer('; with "log": false it would only read')
            impressions = builder.impressions_of(by_id, body.key, body.fields)
            backend.open(builder.rewards)  # No window closes until that topic exists.
            await publish(builder.impressions, impressions, "fields")
        choices[model] += len(drawn)
        chosen = [{"arm": arm, "propensity": p, "id": id} for id, (arm, p) in by_id.items()]
        return answer(chosen[0] if body.count is None else {"choices": chosen}, staleness)

    @plain("/v1/models/{model}/reward", schemas.Rewarded)
    async def reward(model: str, body: schemas.RewardRequest) -> Response:
        """Count an impression as a success. A repeat counts once, and a late one not at all."""
        settings = view.model_view(model).model.settings
        if not (builder := builders.get(model)):
            advice = f"post its outcomes to /v1/events/{settings.topic}"
            raise BadArgument("model", f"model {model!r} has no join, so {advice}")
        assert settings.join
        id, window = text(body.id, "id"), settings.join.window
        waited = ids.age_of(id) or 0.0
        # A late reward is written too, for `evaluate` and for models with a longer window.
        await publish(builder.rewards, [builder.reward(id)], "id")
        if waited > window:
            warning = (
                f"this reward does not count: its impression is {waited:,.1f} s old, "
                f"and the join window of model {model!r} is {window:,.10g} s"
            )
            return answer({"accepted": 1, "late": True, "warning": warning})
        return answer({"accepted": 1})

    @app.post(
        "/v1/events/{topic}",
        response_model=schemas.Accepted,
        openapi_extra={"requestBody": _EVENTS},
        **_DESCRIPTION,
    )
    async def events(
        topic: str,
        request: Request,
        key: Annotated[str | None, Query(description="The Kafka message key.")] = None,
    ) -> Response:
        """Put one event or a list on a topic that a model reads, byte for byte."""
        if topic not in inputs:
            raise Refusal(404, f"no model reads {topic!r}; they read {', '.join(inputs)}", "topic")
        message_key = None if key is None else text(key, "key").encode()
        messages = [Message(message_key, payload) for payload in _split(await body_of(request))]
        if message_key and len(message_key) * len(messages) > limits.BODY_BYTES:
            limit = f"{limits.BODY_BYTES >> 20} MiB"
            raise Refusal(413, f"key: once for each event, it takes at most {limit} in all", "key")
        await publish(topic, messages, "body", numbered=len(messages) > 1)
        return answer({"accepted": len(messages)})

    return described


def _check_sizes(
    messages: Sequence[Message], limit: int, field: str, numbered: bool, why: str = ""
) -> None:
    for number, message in enumerate(messages):
        if message.size > limit:
            field = f"{field}.{number}" if numbered else field
            raise Refusal(413, f"{field}: an event takes at most {limit:,} bytes{why}", field)


def _split(body: bytes) -> list[bytes]:
    """Return the body's events as they were written, so that no number loses a digit."""
    try:
        whole = msgspec.json.decode(body.decode(), type=msgspec.Raw)
        listed = memoryview(whole)[0] == ord("[")
        found = msgspec.json.decode(whole, type=list[msgspec.Raw]) if listed else [whole]
    except (ValueError, RecursionError) as error:
        raise invalid((), f"not JSON: {error}") from None
    if len(found) > limits.POSTED_EVENTS:
        raise Refusal(413, f"a list takes at most {limits.POSTED_EVENTS:,} events", "body")
    payloads = list(map(bytes, found))
    for number, payload in enumerate(payloads):
        if payload[:1] != b"{":
            raise invalid(("body", number)[: 1 + listed], "an event is a JSON object")
    return payloads
