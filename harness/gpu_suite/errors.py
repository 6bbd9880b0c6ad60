"""The one exception that reaches users as a message instead of a traceback."""


class BadInput(Exception):
    """Something the user gave cannot be used. The message names the cause and the way out."""
