"""Users' text stays text in logs, in errors and in JSON that may go to a terminal."""

import re

# JSON has escaped the first 32 already. These are DEL, the C1 controls, and the characters that
# break lines or turn the direction of text.
_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def inert_json(text: bytes) -> bytes:
    r"""Return the same JSON value, with nothing in it that a terminal would act on.

    >>> print(inert_json('"é\x9b2J"'.encode()).decode())
    "é\u009b2J"
    """
    if text.isascii() and b"\x7f" not in text:
        return text
    return _CONTROLS.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)


def printable(text: str) -> str:
    r"""Escape every character that a terminal would not show as text.

    >>> print(printable("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def inert_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
