"""Errors that reach the user as a line or two, with an exit status and no traceback."""


class Failure(Exception):
    """The work could not be done. The message names the cause and the way out."""

    status = 1


class UsageError(Failure):
    """The call or the config is wrong."""

    status = 2
