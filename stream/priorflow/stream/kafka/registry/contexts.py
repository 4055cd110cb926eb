"""Which of a registry's contexts a schema id belongs to.

Each context numbers its schemas from 1, and an event does not name its context. A subject outside
the default context is written `:.CONTEXT:SUBJECT`, and `:.CONTEXT:` stands for any subject there.
"""

import logging
import re

import msgspec

from priorflow.stream.errors import SchemaUnavailable
from priorflow.stream.events.framed.schemas import SchemaId
from priorflow.stream.kafka.registry.rest import NO_SUCH_SCHEMA, SECTION, Request, Rest

log = logging.getLogger(__name__)

DEFAULT = "."


class _Version(msgspec.Struct):
    subject: str


def split(subject: str) -> tuple[str, str]:
    """Return a subject's context, and its name there.

    >>> split(":.eu:clicks-value"), split("clicks-value")
    (('.eu', 'clicks-value'), ('.', 'clicks-value'))
    """
    found = re.fullmatch(r":(\.[^:]*):(.*)", subject)
    return (found[1], found[2]) if found else (DEFAULT, subject)


def qualified(subject: str, context: str) -> str:
    """Return a referenced subject's full name. One with no context is in its referrer's."""
    own, name = split(subject)
    return f":{context}:{name}" if own == DEFAULT != context else subject


def by_id(number: int) -> Request:
    return Request(f"schemas/ids/{number}", {})


def subjects_of(rest: Rest, number: int, scope: str) -> list[str] | None:
    """Return the subjects of the schema that `?subject=scope` finds, or None if it is not told."""
    request = Request(f"schemas/ids/{number}/versions", {"subject": scope, "deleted": "true"})
    reply = rest.get_optional(request, by_id(number))
    versions = [] if reply.error_code == NO_SUCH_SCHEMA else reply.parsed(list[_Version])
    return None if versions is None else [version.subject for version in versions]


def candidates(rest: Rest, wanted: SchemaId) -> list[str]:
    """Return the contexts that have the id under a subject which is named after the topic.

    A registry that is asked with `?subject=` takes the first such context, and else the default
    one, with no sign that it had a choice. So each context is looked into. The list is empty
    where the choice is left to the registry, as for one that has no contexts or does not list them.
    """
    listed = rest.get_optional(Request("contexts", {}), by_id(wanted.number)).parsed(list[str])
    others = {name.strip(":") for name in listed or ()} - {DEFAULT}
    if not others:
        return []
    subjects = {}
    for context in sorted({DEFAULT, *others}):
        if (found := subjects_of(rest, wanted.number, f":{context}:")) is None:
            warn_of_guess(rest, wanted, f'does not say what the context "{context}" holds')
            return []
        subjects[context] = [split(each)[1] for each in found]
    # These are the subjects of TopicNameStrategy, and then those of TopicRecordNameStrategy.
    for pattern in (
        re.escape(wanted.subject),
        re.escape(wanted.topic) + r"-(?!(key|value)$)[\w.]+",
    ):
        fits = re.compile(pattern).fullmatch
        if named := [context for context, names in subjects.items() if any(map(fits, names))]:
            return named
    holders = [context for context, names in subjects.items() if names]
    if holders and holders != [DEFAULT]:
        doubt = f"{rest.name} has the {wanted} in {_listed(holders)}, under no subject of the topic"
        if DEFAULT not in holders:
            raise SchemaUnavailable(f"{doubt}.\n{_advice(wanted)}")
        log.warning("%s; reading with the default context's. %s", doubt, _advice(wanted))
    return []


def warn_of_guess(rest: Rest, wanted: SchemaId, cause: str) -> None:
    log.warning("%s %s, so it picks the %s itself. %s", rest.name, cause, wanted, _advice(wanted))


def ambiguity(rest: Rest, wanted: SchemaId, contexts: list[str]) -> SchemaUnavailable:
    return SchemaUnavailable(
        f"{rest.name} has different schemas for the {wanted}, in {_listed(contexts)}.\n"
        + _advice(wanted)
    )


def _listed(contexts: list[str]) -> str:
    return " and ".join(f'the context "{context}"' for context in contexts)


def _advice(wanted: SchemaId) -> str:
    return (
        "Name the context that the topic's producers use: "
        f'{SECTION}.contexts = {{ "{wanted.topic}" = ".NAME" }}, or "." for the default one.'
    )
