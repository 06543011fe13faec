"""Turns what the dataset audit finds in a candidate into the reason for dropping it."""

from collections.abc import Iterator
from contextlib import contextmanager

from runtime.jobs.auditing.findings import KINDS, TaskRecord, Unchecked
from runtime.synthesis.funnel import Dropped


@contextmanager
def audited(record: TaskRecord) -> Iterator[TaskRecord]:
    """Raises Dropped unless the parts of the audit inside the block could all check the task, and found nothing."""
    try:
        yield record
    except Unchecked as cause:
        drop_if_found(record)
        raise Dropped("The audit could not check it", str(cause), is_final=False) from None
    drop_if_found(record)


def drop_if_found(record: TaskRecord) -> None:
    """Raises Dropped for the first finding, if there is one."""
    for finding in record.findings:
        reason = f"The audit: {KINDS[finding['kind']].title.lower()}"
        detail = f"{finding['summary']}\n{finding['evidence']}"
        raise Dropped(reason, detail, is_final=finding["kind"] != "ungraded")
