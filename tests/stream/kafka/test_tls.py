"""A TLS file that can't be read is named, unless its name is the secret itself."""

import base64

import pytest
import trustme

from priorflow.stream.config.access import TlsSettings
from priorflow.stream.errors import UsageError
from priorflow.stream.kafka.tls import tls_context

KEY = trustme.CA().private_key_pem.bytes()
PASTED = {
    "pem": KEY.decode(),
    "pem in base64": base64.b64encode(KEY).decode(),
    "pem's body": "".join(KEY.decode().splitlines()[1:-1]),
}


@pytest.mark.parametrize("form", PASTED)
def test_a_key_in_place_of_its_files_name_is_not_shown(form):
    with pytest.raises(UsageError, match=r"^client.ssl_certfile: cannot read: [a-zA-Z ]{,30}$"):
        tls_context(TlsSettings(ssl_certfile=PASTED[form]), "client")


def test_a_name_that_no_file_can_have_is_a_config_error():
    with pytest.raises(UsageError, match="ssl_cafile: cannot read"):
        tls_context(TlsSettings(ssl_cafile="ca\0.pem"), "client")
