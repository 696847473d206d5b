"""The one exception that means "the input is at fault"."""


class InputError(ValueError):
    """Bad input. The message names the cause; the command prints it and exits with status 2."""
