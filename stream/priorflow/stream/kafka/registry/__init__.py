"""A Schema Registry, over HTTP."""

import importlib

from priorflow.stream.config.access import RegistrySettings
from priorflow.stream.errors import UsageError
from priorflow.stream.events.framed.schemas import Schema, SchemaId
from priorflow.stream.kafka.registry.fetcher import Fetcher
from priorflow.stream.kafka.registry.rest import SECTION
from priorflow.stream.kafka.registry.retries import RetryingCache


class SchemaRegistry:
    """Call it with a `SchemaId`, to get a usable schema or None for an id that is unknown.

    It raises `RegistryOutage` for trouble that may pass by itself, and `SchemaUnavailable` for
    trouble that needs a person. After either, calls for that id don't block: they raise the same
    error, and have the registry asked in the background, until it gives an answer.
    """

    def __init__(self, settings: RegistrySettings) -> None:
        try:
            frames = importlib.import_module("priorflow.stream.events.framed.frames")
        except ImportError:
            raise UsageError(
                f"{SECTION} needs an extra: pip install 'priorflow[registry]'"
            ) from None
        self._decoder_of, self._fetcher = frames.decoder_of, Fetcher(settings)
        self._schemas = RetryingCache(self._load)

    def __call__(self, wanted: SchemaId) -> Schema | None:
        return self._schemas.get(wanted)

    def probe(self) -> None:
        """Raise `SchemaUnavailable` unless the URL, the certificate and the credentials work."""
        self._fetcher.probe()

    def _load(self, wanted: SchemaId) -> Schema | None:
        if schema := self._fetcher.fetch(wanted):
            # An unusable schema must not be cached, since the registry may yet be put right.
            self._decoder_of(wanted, schema, ())
        return schema
