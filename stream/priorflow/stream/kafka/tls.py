"""TLS contexts, with errors that name the setting whose file is at fault."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from priorflow.stream.config.access import TlsSettings
from priorflow.stream.errors import UsageError

# A key that was pasted in place of its file's name, as PEM or as base64, is a secret.
_PASTED = re.compile(r"-----|[A-Za-z0-9+/]{60}")


def tls_context(settings: TlsSettings, section: str) -> ssl.SSLContext:
    for name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_crlfile"):
        try:
            if path := getattr(settings, name):
                Path(path).open("rb").close()
        except (OSError, ValueError) as error:
            shown = "" if _PASTED.search(path) else f" {path}"
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"{section}.{name}: cannot read{shown}: {cause}") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = settings.ssl_check_hostname
    with _blaming(f"{section}.ssl_cafile holds no certificate in PEM form"):
        if settings.ssl_cafile:
            context.load_verify_locations(settings.ssl_cafile)
        else:
            context.load_default_certs()
    if settings.ssl_crlfile:
        with _blaming(f"{section}.ssl_crlfile holds no revocation list in PEM form"):
            context.load_verify_locations(settings.ssl_crlfile)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if settings.ssl_certfile:
        _identify(context, settings, section)
    return context


def _identify(context: ssl.SSLContext, settings: TlsSettings, section: str) -> None:
    asked = []

    def password() -> str:  # Without one, OpenSSL would prompt on the terminal.
        asked.append(True)
        return settings.ssl_password.get_secret_value() if settings.ssl_password else ""

    try:
        context.load_cert_chain(settings.ssl_certfile or "", settings.ssl_keyfile or None, password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            fault = "ssl_keyfile is not the key of the certificate in ssl_certfile"
        elif asked:
            fault = "ssl_password is missing or wrong for the encrypted key"
        else:
            fault = "ssl_certfile and ssl_keyfile must hold a certificate and its key, in PEM form"
        raise UsageError(f"{section}.{fault}") from None


@contextmanager
def _blaming(message: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise UsageError(message) from None


def certificate_fault(error: object, server: str, section: str) -> str | None:
    """Return a message for the user if a handshake failed over a certificate, or else None."""
    text = str(error)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        cause = text.partition("verify failed: ")[2].partition(" (_ssl")[0].rstrip(".")
        advice = (
            "Connect by a name that the certificate lists."
            if "mismatch" in cause
            else f"{section}.ssl_cafile must hold the authority that signed a current one."
        )
        return f"the certificate of {server} is not trusted: {cause}.\n{advice}"
    if any(f"ALERT_{alert}" in text for alert in ("BAD_CERT", "CERTIFICATE_", "UNKNOWN_CA")):
        return (
            f"{server} refused the client certificate, or wants one.\n"
            f"Set {section}.ssl_certfile and ssl_keyfile to one that it trusts."
        )
    return None
