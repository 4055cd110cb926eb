"""Errors that reach the user as a line or two, with an exit status and no traceback."""


class Failure(Exception):
    """The work could not be done. The message names the cause and the way out."""

    status = 1


class UsageError(Failure):
    """The call or the config is wrong."""

    status = 2


class SchemaUnavailable(Failure):
    """Events cannot be decoded for now. They are sound, so they wait and are never rejected."""


class RegistryOutage(SchemaUnavailable):
    """The Schema Registry does not answer, which may pass with nobody doing anything."""
