import pytest
from pydantic import SecretStr

from priorflow.stream.errors import Failure
from priorflow.stream.kafka.signin.tokens import Token, TokenOutage, Tokens


class Issuer:
    """Its tokens last 100 s, and are the times at which they were made."""

    def __init__(self):
        self.now, self.error, self.asked = 0, None, 0
        self._tokens = Tokens(self._fetch, lambda: self.now)

    def _fetch(self):
        self.asked += 1
        if self.error:
            raise self.error
        return Token(SecretStr(str(self.now)), 100)

    def at(self, now):
        self.now = now
        return int(self._tokens.current())


def test_a_token_is_renewed_at_half_its_life():
    assert list(map(Issuer().at, [0, 49, 50, 99, 500])) == [0, 0, 50, 50, 500]


@pytest.mark.parametrize("kind", [TokenOutage, Failure])
def test_the_old_token_serves_while_the_issuer_fails(kind, caplog):
    issuer = Issuer()
    issuer.at(0)
    issuer.error = kind("away")
    assert list(map(issuer.at, [60, 61, 90])) == [0, 0, 0]
    assert issuer.asked == 3
    assert caplog.text.count("away") == 1
    with pytest.raises(kind, match="away"):
        issuer.at(99)
    issuer.error = None
    assert issuer.at(110) == 110
