"""How to reach the cluster and its Schema Registry."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from priorflow.stream.config.types import Section, is_address

_PASSWORD = ("sasl_plain_username", "sasl_plain_password")
_MECHANISMS = {
    "PLAIN": _PASSWORD,
    "SCRAM-SHA-256": _PASSWORD,
    "SCRAM-SHA-512": _PASSWORD,
    "OAUTHBEARER": ("sasl_oauth_token_url", "sasl_oauth_client_id", "sasl_oauth_client_secret"),
    "AWS_MSK_IAM": ("sasl_aws_region",),
}
"""The settings that each SASL mechanism requires."""
_OPTIONAL = {"OAUTHBEARER": ("sasl_oauth_scope", "sasl_oauth_extensions", "sasl_oauth_cafile")}


class TlsSettings(Section):
    """The settings for TLS. An empty string, as `${NAME:-}` gives, counts as not set."""

    ssl_check_hostname: bool = True
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    ssl_password: SecretStr | None = None
    ssl_crlfile: str | None = None

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.ssl_keyfile and not self.ssl_certfile:
            raise ValueError("ssl_keyfile needs ssl_certfile")
        return self

    @property
    def _files(self) -> list[str]:
        return [name for name, value in self if re.fullmatch("ssl_.*file", name) and value]


def _token_url(text: str) -> str:
    if "@" in text:  # Messages quote the URL.
        raise ValueError("give the credentials as settings of their own, and not in the URL")
    found = re.fullmatch(r"https?://([^/]+)(/[\w./~%:-]*)?", text, re.ASCII)
    if text and not (found and is_address(found[1])):
        raise ValueError('expected a URL with no query, such as "https://login.example.com/token"')
    return text


def _extensions(table: dict[str, str]) -> dict[str, str]:
    """Check SASL extensions against RFC 7628, and drop those with an empty value.

    The RFC limits their characters, and reserves the name `auth` for the token.
    """
    for name, value in table.items():
        if not re.fullmatch("[A-Za-z]+", name) or name == "auth":
            raise ValueError("an extension's name takes only letters, and is not 'auth'")
        if not re.fullmatch("[ -~]*", value):
            raise ValueError("an extension's value takes only printable ASCII")
    return {name: value for name, value in table.items() if value}


class ClientSettings(TlsSettings):
    """TLS and SASL, under kafka-python's names where it has the setting."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: str | None = None
    sasl_plain_username: str | None = None
    sasl_plain_password: SecretStr | None = None
    sasl_oauth_token_url: Annotated[str, AfterValidator(_token_url)] | None = None
    sasl_oauth_client_id: str | None = None
    sasl_oauth_client_secret: SecretStr | None = None
    sasl_oauth_scope: str | None = None
    sasl_oauth_extensions: Annotated[dict[str, str], AfterValidator(_extensions)] = Field(
        default_factory=dict
    )
    sasl_oauth_cafile: str | None = None
    sasl_aws_region: Annotated[str, Field(pattern="^[a-z0-9-]*$")] | None = None

    @property
    def tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @property
    def bearer(self) -> bool:
        """Whether the client signs in with a token, and not with a password."""
        return self.sasl_mechanism in ("OAUTHBEARER", "AWS_MSK_IAM")

    @model_validator(mode="after")
    def _fits_the_protocol(self) -> Self:
        """Refuse TLS or SASL settings that `security_protocol` does not use.

        kafka-python would ignore them, and connect without encryption or without signing in.
        """
        if self._files and not self.tls:
            raise ValueError(f'{self._files[0]} needs security_protocol = "SSL" or "SASL_SSL"')
        given = [name for name, value in self if name.startswith("sasl_") and value]
        if self.sasl:
            self._check_mechanism(given)
        elif given:
            raise ValueError(f'{given[0]} needs security_protocol = "SASL_SSL" or "SASL_PLAINTEXT"')
        return self

    def _check_mechanism(self, given: list[str]) -> None:
        if not (mechanism := self.sasl_mechanism):
            raise ValueError(f"{self.security_protocol} needs sasl_mechanism")
        if mechanism not in _MECHANISMS:
            raise ValueError(f"sasl_mechanism is one of {', '.join(_MECHANISMS)}")
        for name in _MECHANISMS[mechanism]:
            if name not in given:
                raise ValueError(f"{mechanism} needs {name}")
        for name in given:
            if name not in (
                "sasl_mechanism",
                *_MECHANISMS[mechanism],
                *_OPTIONAL.get(mechanism, ()),
            ):
                raise ValueError(f"{mechanism} does not use {name}")
        if mechanism == "AWS_MSK_IAM" and not self.tls:
            raise ValueError('AWS_MSK_IAM needs security_protocol = "SASL_SSL"')
        if self.sasl_oauth_cafile and not str(self.sasl_oauth_token_url).startswith("https"):
            raise ValueError(
                "sasl_oauth_cafile needs a sasl_oauth_token_url that begins with https"
            )

    def options(self) -> dict[str, Any]:
        """Return the settings that kafka-python takes as they are."""
        return {
            name: value.get_secret_value() if isinstance(value, SecretStr) else value
            for name, value in self
            if value != "" and not name.startswith(("sasl_oauth_", "sasl_aws_"))
        }


def _url(text: str) -> str:
    if "@" in text:  # Messages quote the URL.
        raise ValueError("give the credentials as username and password, and not in the URL")
    found = re.fullmatch(r"https?://([^/]+)(/[\w./~%-]*)?", text)
    if not (found and text.isascii() and is_address(found[1])):
        raise ValueError('expected one URL, such as "https://registry.example.com:8081"')
    return text.rstrip("/")


class RegistrySettings(TlsSettings):
    url: Annotated[str, AfterValidator(_url)]
    username: str | None = None
    password: SecretStr | None = None
    contexts: dict[str, str] | None = None
    """The schema context of each topic that is named here."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not all(re.fullmatch(r"\.[\w.-]*", name) for name in (self.contexts or {}).values()):
            raise ValueError('contexts gives each topic a context such as ".eu", or "."')
        if self.contexts and "/contexts/" in self.url:
            raise ValueError("name a context in url or in contexts, and not in both")
        if self.password and not self.username:
            raise ValueError("password needs username")
        if self._files and not self.url.startswith("https"):
            raise ValueError(f"{self._files[0]} needs a url that begins with https")
        return self
