"""The one exception that the command line shows as a message instead of a traceback."""


class GpupoolError(Exception):
    """A failure that the user can act on. The message names the cause and the next step."""
