"""Handing tokens to kafka-python's OAUTHBEARER mechanism."""

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from priorflow.stream.errors import Failure
from priorflow.stream.kafka.signin.tokens import TokenOutage, Tokens


class Bearer(AbstractTokenProvider):  # type: ignore[misc]
    """Gives kafka-python the current token, and turns our errors into its own.

    A client calls it on its I/O thread, where no other errors are handled.
    """

    def __init__(self, tokens: Tokens, extensions: dict[str, str]) -> None:
        self._tokens, self._extensions = tokens, extensions

    def token(self) -> str:
        try:
            return self._tokens.current()
        except TokenOutage as outage:
            raise errors.KafkaConnectionError(str(outage)) from None
        except Failure as failure:
            raise errors.SaslAuthenticationFailedError(str(failure)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions
