"""Tokens from an OAuth 2 token endpoint, by the client credentials grant (RFC 6749, 4.4)."""

import re
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import OAuth2Session
from pydantic import SecretStr

from priorflow.stream.config.access import ClientSettings
from priorflow.stream.errors import Failure, UsageError
from priorflow.stream.kafka.signin.tokens import Token, TokenOutage

_TIMEOUT_SECONDS = 3  # A client's heartbeats wait meanwhile, and its group session lasts 8 s.
_UNTOLD_SECONDS = 60  # the life of a token that comes with no `expires_in`
_REFUSED = (400, 401, 403)
_BEARER = re.compile(r"[\w.~+/-]+=*", re.ASCII)
# Nothing else in an answer is ever shown, since an endpoint may echo what it was sent.
_CODES = re.compile(
    r"invalid_(?:client|grant|request|scope)|unauthorized_client|unsupported_grant_type"
)


def fetch(settings: ClientSettings) -> Token:
    endpoint = f"the token endpoint {settings.sasl_oauth_token_url}"
    try:
        answer = _ask(settings, endpoint)
        value, seconds = answer["access_token"], float(answer.get("expires_in") or _UNTOLD_SECONDS)
        if _BEARER.fullmatch(value) and seconds > 0:
            return Token(SecretStr(value), seconds)
    except (requests.ConnectionError, requests.Timeout) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Failure(
                f"the certificate of {endpoint} is not trusted.\n"
                "kafka.client.sasl_oauth_cafile must hold the authority that signed a current one "
                "for this host name."
            ) from None
        if "NO_CERTIFICATE_OR_CRL_FOUND" in str(error):
            raise UsageError(
                "kafka.client.sasl_oauth_cafile holds no certificate in PEM form"
            ) from None
        raise TokenOutage(f"no answer from {endpoint}") from None
    except requests.RequestException, AuthlibBaseError, KeyError, TypeError, ValueError:
        pass
    except OSError:
        raise UsageError("kafka.client.sasl_oauth_cafile: cannot read the file") from None
    raise TokenOutage(f"the answer of {endpoint} holds no token")


def _ask(settings: ClientSettings, endpoint: str) -> Any:
    def judged(response: requests.Response) -> requests.Response:
        status = response.status_code
        if status in _REFUSED:
            code = _CODES.search(response.text)
            raise Failure(
                f"{endpoint} refused the client ({code[0] if code else status}).\nCheck "
                "kafka.client.sasl_oauth_client_id, sasl_oauth_client_secret and sasl_oauth_scope."
            )
        if status != 200:
            raise TokenOutage(f"{endpoint} answers {status}")
        return response

    assert settings.sasl_oauth_client_secret
    secret, scope = settings.sasl_oauth_client_secret, settings.sasl_oauth_scope or None
    with OAuth2Session(
        settings.sasl_oauth_client_id, secret.get_secret_value(), scope=scope
    ) as http:
        http.register_compliance_hook("access_token_response", judged)
        return http.fetch_token(
            settings.sasl_oauth_token_url,
            grant_type="client_credentials",
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
            verify=settings.sasl_oauth_cafile or True,
        )
