"""Tokens for Amazon MSK's IAM access control: URLs that AWS's signer signs on this machine."""

import time

import botocore.session
from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import (
    generate_auth_token_from_credentials_provider,
)
from botocore import exceptions
from botocore.credentials import CredentialProvider, Credentials
from pydantic import SecretStr

from priorflow.stream.config.access import ClientSettings
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.signin.tokens import Token, TokenOutage

_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.CredentialRetrievalError,
)


class DefaultChain(CredentialProvider):  # type: ignore[misc]
    """Finds credentials where every AWS tool does, and refreshes them as they expire.

    The signer's own search starts afresh for each token. A role then gets a new session name, and
    Kafka refuses a connection that signs in again as another principal.
    """

    def __init__(self) -> None:
        self._session = botocore.session.Session()

    def load(self) -> Credentials:
        if (found := self._session.get_credentials()) is None:
            # That is also all that botocore tells of an instance's metadata service being away.
            raise TokenOutage(
                "no AWS credentials were found in the environment, a profile or a role"
            )
        return Credentials(*found.get_frozen_credentials()[:3])


def fetch(settings: ClientSettings, chain: DefaultChain) -> Token:
    """Sign a token. Errors are named by their kind, since their text may quote a secret."""
    try:
        value, expiry_ms = generate_auth_token_from_credentials_provider(
            settings.sasl_aws_region, chain
        )
    except _PASSING as error:
        raise TokenOutage(f"cannot get AWS credentials: {type(error).__name__}") from None
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        kind = TokenOutage if status >= 500 or status == 429 or "Throttl" in code else Failure
        raise kind(f"AWS refused to give credentials: {code or status}") from None
    except (exceptions.BotoCoreError, RuntimeError, OSError, ValueError) as error:
        raise Failure(
            f"cannot get AWS credentials: {type(error).__name__}.\n"
            "`aws sts get-caller-identity` shows what is wrong with them."
        ) from None
    return Token(SecretStr(value), expiry_ms / 1000 - time.time())
