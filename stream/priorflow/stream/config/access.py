"""How to reach the cluster and its Schema Registry."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, SecretStr, model_validator

from priorflow.stream.config.types import Section, is_address

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SASL = ("sasl_mechanism", "sasl_plain_username", "sasl_plain_password")


class TlsSettings(Section):
    """An empty text is a setting left out, as `${NAME:-}` gives it."""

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
        return [name for name, value in self if name.endswith("file") and value]


class ClientSettings(TlsSettings):
    """TLS and SASL, under kafka-python's names."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: str | None = None
    sasl_plain_username: str | None = None
    sasl_plain_password: SecretStr | None = None

    @property
    def tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")

    @model_validator(mode="after")
    def _fits_the_protocol(self) -> Self:
        """kafka-python ignores what the protocol doesn't use, and would talk in the clear."""
        if self._files and not self.tls:
            raise ValueError(f'{self._files[0]} needs security_protocol = "SSL" or "SASL_SSL"')
        for name in _SASL:
            if self.sasl and not getattr(self, name):
                raise ValueError(f"{self.security_protocol} needs {name}")
            if getattr(self, name) and not self.sasl:
                raise ValueError(f'{name} needs security_protocol = "SASL_SSL" or "SASL_PLAINTEXT"')
        if self.sasl and self.sasl_mechanism not in _MECHANISMS:
            raise ValueError(f"sasl_mechanism is one of {', '.join(_MECHANISMS)}")
        return self

    def options(self) -> dict[str, Any]:
        return {
            name: value.get_secret_value() if isinstance(value, SecretStr) else value
            for name, value in self
            if value != ""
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
