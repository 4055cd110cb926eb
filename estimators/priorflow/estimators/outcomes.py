"""One rule decides which values mean yes, and which mean no."""

import reprlib

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}
# Equal numbers hash alike, so this also finds True, 1.0, numpy's scalars and Decimal.
_NUMBERS: dict[object, bool] = {1: True, 0: False}


def outcome(value: object) -> bool:
    """Read a binary outcome. Truthiness would count "false", NaN and −1 as successes.

    >>> outcome(1.0), outcome(" Yes "), outcome("0")
    (True, True, False)
    >>> outcome("maybe")
    Traceback (most recent call last):
    ValueError: 'maybe' is neither yes (true, 1, yes, on) nor no (false, 0, no, off)
    """
    try:
        return _WORDS[value.strip().lower()] if isinstance(value, str) else _NUMBERS[value]
    except KeyError, TypeError:
        raise ValueError(
            f"{reprlib.repr(value)} is neither yes (true, 1, yes, on) nor no (false, 0, no, off)"
        ) from None
