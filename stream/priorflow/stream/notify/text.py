"""Keys, arms and categories come from events, so no receiver may take them for markup.

Chat services disagree on escapes, and Alertmanager passes text on to any of them. So a character
that would act gives way to its full-width twin, which looks alike and means nothing anywhere.
"""

import re

_ACTIVE = re.compile(r"<(?![\d\s=]|$)|(?<![^\W_])@|@(?=everyone|here)|(?<=\])\(|&(?=#?\w+;)")
"""These begin a tag or a Slack command, a mention, a link's target, and an entity.

Discord finds its two mentions even within a word.
"""
_EMPHASIS = re.compile(r"(?<![A-Za-z0-9])_|[*~`|]")
"""These begin emphasis. One is enough, since any other text in the message may end it."""
_FULL_WIDTH = 0xFEE0
_LONGEST = 120


def inert(text: str) -> str:
    r"""Return the text with no control character, tag, mention or link in it.

    >>> print(inert("<!channel> @here\n"), inert("ann@example.com <100 /a_b/*"))
    ＜!channel> ＠here\n ann@example.com <100 /a_b/*
    """
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return _ACTIVE.sub(_twin, shown)


def quoted(text: str) -> str:
    """Return the text as a sentence shows it: inert, with no emphasis, short and in quotes.

    >>> print(quoted("*a* b_c"))
    “＊a＊ b_c”
    """
    short = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return f"“{_EMPHASIS.sub(_twin, inert(short))}”"


def _twin(found: re.Match[str]) -> str:
    return chr(ord(found[0]) + _FULL_WIDTH)
