"""Signing in to Kafka with short-lived tokens: OAuth's client credentials, and AWS IAM for MSK.

Both go to the broker as SASL OAUTHBEARER. Each needs an extra, so it is imported on use.
"""

import threading
from functools import partial

from priorflow.stream.config.access import ClientSettings
from priorflow.stream.errors import UsageError
from priorflow.stream.kafka.signin.tokens import Tokens

_shared: list[tuple[ClientSettings, Tokens]] = []
_lock = threading.Lock()


def tokens_for(settings: ClientSettings) -> Tokens:
    """Return the tokens that all this process's clients with these settings share."""
    with _lock:
        for known, tokens in _shared:
            if known == settings:
                return tokens
        _shared.append((settings, _new(settings)))
        return _shared[-1][1]


def _new(settings: ClientSettings) -> Tokens:
    extra = "msk" if settings.sasl_mechanism == "AWS_MSK_IAM" else "oauth"
    try:
        if extra == "msk":
            from priorflow.stream.kafka.signin.msk import DefaultChain
            from priorflow.stream.kafka.signin.msk import fetch as sign

            return Tokens(partial(sign, settings, DefaultChain()))
        from priorflow.stream.kafka.signin.oauth import fetch

        return Tokens(partial(fetch, settings))
    except ImportError:
        raise UsageError(
            f'sasl_mechanism = "{settings.sasl_mechanism}" needs an extra.\n'
            f"Install it with `pip install 'priorflow[{extra}]'`."
        ) from None
