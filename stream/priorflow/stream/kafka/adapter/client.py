"""What all the clients share: their settings, and what their errors mean."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from kafka import errors
from kafka.net.compat import KafkaNetClient

from priorflow.stream.config.access import ClientSettings
from priorflow.stream.config.service import KafkaSettings
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.bearer import Bearer
from priorflow.stream.kafka.adapter.bootstrap_errors import SECTION, Contact
from priorflow.stream.kafka.signin import tokens_for
from priorflow.stream.kafka.signin.tokens import TokenOutage
from priorflow.stream.kafka.tls import certificate_fault, tls_context

T = TypeVar("T")
Received = tuple[bytes, Exception | None]

REQUEST_SECONDS = 10
BOOTSTRAP_SECONDS = 4
_PATIENCE_SECONDS = 15
_LONGEST_CALL_MS = 60_000

# At DEBUG these log every request and response, with passwords and payloads.
for _logger in ("kafka.protocol.parser", "kafka.net.connection"):
    logging.getLogger(_logger).addFilter(lambda record: record.levelno > logging.DEBUG)


class RetriableError(Exception):
    """An error that a fresh connection and a restore may get past."""


RETRIABLE_ERRORS = (RetriableError, errors.KafkaError)

_REFUSALS = (
    errors.AuthorizationError,
    errors.SaslAuthenticationFailedError,
    errors.IncompatibleBrokerVersion,
    errors.InconsistentGroupProtocolError,
    errors.InvalidSessionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.UnsupportedVersionError,
)


class NetClient(KafkaNetClient):  # type: ignore[misc]
    """kafka-python's network client, with the fixes that every kind of client needs."""

    def __init__(self, **configs: Any) -> None:
        super().__init__(**configs)
        # The clients take this option and never pass it on. The broker would then make a missing
        # or deleted topic again, with one partition and no compaction.
        self.cluster.config["allow_auto_create_topics"] = False
        build = self._manager._build_transport

        async def build_transport(*args: Any, **options: Any) -> Any:
            transport = await build(*args, **options)
            transport._sock_recv = self._receiver(transport)
            return transport

        self._manager._build_transport = build_transport
        self._net.run = partial(self._run_for_a_while, self._net.run)

    def _run_for_a_while(self, run: Callable[..., Any], *call: Any) -> Any:
        # kafka-python blocks with no limit of its own, so one lost answer would hold up a stop.
        return run(self._manager.wait_for, self._net.call_soon_with_future(*call), _LONGEST_CALL_MS)

    def _receiver(self, transport: Any) -> Callable[[], Received]:
        # kafka-python drops the bytes that it reads together with a hang-up, and a broker hangs
        # up as soon as it has said why it refuses a login.
        read, held = transport._sock_recv, list[Exception]()

        def receive() -> Received:
            data, error = (b"", held[0]) if held else read()
            if data and error:
                held.append(error)
            return data, None if data else error

        return receive

    def await_ready(self, node_id: Any, timeout_ms: float = 30000) -> bool:
        # The producer expects False here. On an exception it drops the request that it was about
        # to send, and whoever waits for the answer waits for ever.
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


def connect[T](client: Callable[..., T], settings: KafkaSettings, **options: Any) -> T:
    """Make a kafka-python client of the given class, and return it once it has reached Kafka."""
    made: list[NetClient] = []
    contacts: list[Contact] = []
    options |= _access(settings.client)
    kind = options.pop("kafka_client", NetClient)

    def net_client(**configs: Any) -> NetClient:
        made.append(kind(**configs))
        contacts.append(Contact(made[0]._manager, settings.client))
        return made[0]

    try:
        return client(
            bootstrap_servers=settings.bootstrap_servers,
            client_id="priorflow",
            kafka_client=net_client,
            bootstrap_timeout_ms=BOOTSTRAP_SECONDS * 1000,
            request_timeout_ms=REQUEST_SECONDS * 1000,
            retry_backoff_ms=10,
            reconnect_backoff_max_ms=1000,
            **options,
        )
    except BaseException as error:
        # kafka-python leaves its I/O thread and sockets open, once for each try of an outage.
        for net in made:
            net._net.stop()
            net.close()
        if not isinstance(error, errors.KafkaTimeoutError):
            raise
        if contacts[0].fault:
            raise Failure(contacts[0].fault) from None
        silence = f"no answer from {','.join(settings.bootstrap_servers)}"
        raise Unreachable("; ".join(filter(None, (silence, contacts[0].suspicion)))) from None
    finally:
        for contact in contacts:
            contact.end()


def _access(settings: ClientSettings) -> dict[str, Any]:
    """Return a client's options for TLS and SASL."""
    options = settings.options()
    if settings.tls:
        options["ssl_context"] = tls_context(settings, SECTION)
    if settings.bearer:
        tokens = tokens_for(settings)
        try:
            tokens.current()  # Here its errors reach the caller, and no bootstrap has to wait.
        except TokenOutage as outage:
            raise NoToken(str(outage)) from None
        options["sasl_mechanism"] = "OAUTHBEARER"
        options["sasl_oauth_token_provider"] = Bearer(tokens, settings.sasl_oauth_extensions)
    return options


class Unreachable(RetriableError):
    pass


class NoToken(RetriableError):
    """The issuer of the tokens that sign in to Kafka is away."""


def with_retries[T](call: Callable[[], T]) -> T:
    """Repeat a request that fails for a passing reason, such as a leader that is moving."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return call()
        except (
            errors.RetriableError,
            errors.UnknownTopicOrPartitionError,
            RetriableError,
        ) as error:
            if time.monotonic() > deadline or refusal(error):
                raise
            time.sleep(0.05)


def refusal(error: BaseException) -> Failure | None:
    """Return the failure to report if trying again would not help, or else None."""
    # The brokers that the cluster names may have other certificates than the first one.
    if fault := certificate_fault(error, "a Kafka broker", SECTION):
        return Failure(fault)
    for cause in (error, *error.args):
        if isinstance(cause, _REFUSALS):
            return Failure(
                f"Kafka refused: {describe(cause)}\n`priorflow check` tests the cluster's set-up."
            )
    return None


def describe(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


@contextmanager
def reported() -> Iterator[None]:
    """Turn whatever goes wrong with Kafka into a message for the user."""
    try:
        yield
    except Unreachable as error:
        raise Failure(
            f"cannot reach Kafka: {error}.\nCheck kafka.bootstrap_servers and [kafka.client], "
            "or start a local broker with `priorflow broker`."
        ) from None
    except NoToken as error:
        raise Failure(f"cannot sign in to Kafka: {error}") from None
    except RETRIABLE_ERRORS as error:
        raise refusal(error) or Failure(f"Kafka failed: {describe(error)}") from None
