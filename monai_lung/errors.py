"""The error that users are meant to read."""


class InputError(ValueError):
    """Something the user supplied cannot be used. The message names the file, the cause and what to do."""
