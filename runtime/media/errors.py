"""The error of a file that cannot be given to a model."""


class MediaError(Exception):
    """An image or audio file cannot be used.

    The message goes on from what the caller calls the file, as in "is cut short. Export it again.".
    """
