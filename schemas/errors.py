"""Errors that a command reports as one message and an exit code, never as a traceback."""


class Error(Exception):
    """Its message names the thing, the fault and the next step."""

    exit_code = 1


class Damaged(Error):
    """Stored bytes are not what their name says."""


class Invalid(Error):
    """An argument, a setting or an experiment file cannot be used as written."""

    exit_code = 2


class Refused(Error):
    """A rule stopped the request: nothing ran, and no attempt was spent."""

    exit_code = 3
