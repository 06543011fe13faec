"""Keeps a cluster that does not answer from holding up the rest of a scheduler's round."""

from collections.abc import Iterator
from contextlib import contextmanager

from apps.infrastructure.errors import ClusterUnreachable


class Outages(dict[int, str]):
    """By its id, why each cluster could not be reached in this round. Its runs and jobs are left as they are."""

    @contextmanager
    def noting(self, cluster_id: int | None) -> Iterator[None]:
        """Ends the block and notes the cause, if the cluster cannot be reached."""
        try:
            yield
        except ClusterUnreachable as error:
            assert cluster_id is not None
            self[cluster_id] = str(error)
