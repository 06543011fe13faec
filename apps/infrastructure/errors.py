"""The ways in which a call to a cluster of any kind can fail."""


class ClusterUnreachable(Exception):
    """A cluster gave no usable answer, so nothing is known of its jobs for now. They may well be running."""


class JobRefused(Exception):
    """A cluster answered, but would not take a job."""
