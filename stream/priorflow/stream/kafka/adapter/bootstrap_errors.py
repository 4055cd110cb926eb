"""Why a first contact with the cluster fails. kafka-python tries on, and then reports a timeout."""

from collections import Counter
from functools import partial
from typing import Any

from kafka import errors

from priorflow.stream.config.access import ClientSettings
from priorflow.stream.kafka.tls import certificate_fault

SECTION = "kafka.client"

_HANG_UPS = ("socket disconnected", "EOF", "reset by peer", "Broken pipe")
_ENOUGH = 4
_REFUSED_PASSWORD = (
    "the username or password",
    f"{SECTION}.sasl_plain_username and sasl_plain_password",
)
_REFUSED = {
    "OAUTHBEARER": (
        "the token",
        f"{SECTION}.sasl_oauth_scope and sasl_oauth_extensions, and that Kafka trusts the issuer",
    ),
    "AWS_MSK_IAM": (
        "the AWS credentials",
        f"{SECTION}.sasl_aws_region, and that the identity may do kafka-cluster:Connect",
    ),
}


class Contact:
    """Watches a client's bootstrap, and ends it once the cause of its failure is plain."""

    def __init__(self, manager: Any, settings: ClientSettings) -> None:
        self._manager, self._settings = manager, settings
        self._hang_ups: Counter[str] = Counter()
        self.fault: str | None = None
        """The message for a cause of failure that trying again will not mend, once one is seen."""
        self._connect, manager.get_connection = manager.get_connection, self._watched

    def end(self) -> None:
        del self._manager.get_connection

    @property
    def suspicion(self) -> str | None:
        """A hint that `security_protocol` is wrong, once every bootstrap server keeps hanging up.

        It is only a hint, since a proxy whose broker is away hangs up too.
        """
        brokers = self._manager.cluster.bootstrap_brokers()
        if any(self._hang_ups[broker.node_id] < _ENOUGH for broker in brokers):
            return None
        protocol = self._settings.security_protocol
        return f"it hangs up, as it would if security_protocol were wrong ({protocol})"

    def _watched(self, node_id: Any, *args: Any, **options: Any) -> Any:
        if not self._manager.cluster.is_bootstrap(node_id):
            return self._connect(node_id, *args, **options)
        if self.fault or self.suspicion:
            raise errors.KafkaTimeoutError
        known = node_id in self._manager._conns
        connection = self._connect(node_id, *args, **options)
        if not known:
            connection.close_future.add_errback(partial(self._lost, node_id))
            connection.close = partial(self._closing, connection.close)
        return connection

    def _closing(self, close: Any, error: Exception | None = None) -> None:
        """Diagnose the error that a connection is closed with, then close it.

        A refused login comes this way, even where the hang-up after it was noticed first.
        """
        self.fault = self.fault or (self._diagnose(error) if error else None)
        close(error)

    def _lost(self, node_id: str, error: Exception) -> None:
        self.fault = self.fault or self._diagnose(error)
        self._hang_ups[node_id] += any(words in str(error) for words in _HANG_UPS)

    def _diagnose(self, error: Exception) -> str | None:
        settings, protocol = self._settings, f"{SECTION}.security_protocol"
        if isinstance(error, errors.SaslAuthenticationFailedError):
            what, advice = _REFUSED.get(settings.sasl_mechanism or "", _REFUSED_PASSWORD)
            return f"Kafka refused {what} ({settings.sasl_mechanism}).\nCheck {advice}."
        if isinstance(error, errors.UnsupportedSaslMechanismError):
            return f"Kafka does not offer {settings.sasl_mechanism}; check {SECTION}.sasl_mechanism"
        if isinstance(error, errors.IllegalSaslStateError):
            plain = "SSL" if settings.tls else "PLAINTEXT"
            return f'Kafka takes no SASL on this port; set {protocol} = "{plain}"'
        # The first bytes of a TLS alert, taken for the length of a response.
        if isinstance(error, errors.InvalidReceiveError) and str(0x15030300) in str(error):
            return f'Kafka speaks TLS on this port; set {protocol} = "SSL" or "SASL_SSL"'
        return certificate_fault(error, "the Kafka broker", SECTION)
