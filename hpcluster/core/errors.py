"""Failures that are expected, and so end in one message instead of a traceback."""


class InputError(ValueError):
    """Bad arguments or input. The message names the cause and the remedy; exit status 2."""


class Stopped(Exception):
    """A signal ended the job after its checkpoint was saved; exit status 75."""


class RankError(RuntimeError):
    """Another rank failed unexpectedly. The message holds its traceback."""
