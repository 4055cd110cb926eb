"""Rejections grouped by their reasons."""

import re


def general(reason: str) -> str:
    """Return a reason without the parts that vary by payload, so that reasons can be counted.

    >>> general("the payload is not JSON: Expecting value (character 7)")
    'the payload is not JSON'
    >>> general("the payload names the schema id 7, which the registry lacks")
    'the payload names a schema id which the registry lacks'
    """
    reason = re.sub(r"^(the payload is not JSON): .*", r"\1", reason)
    return re.sub(r"the schema id \d+,", "a schema id", reason)
