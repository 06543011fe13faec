"""Writes tables of rows as one JSONL or Parquet download, a table at a time."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain, islice

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from django.http import StreamingHttpResponse

from apps.common.downloads import attachment

CONTENT_TYPES = {"jsonl": "application/x-ndjson", "parquet": "application/vnd.apache.parquet"}


def rows_download(tables: Iterator[pa.Table], schema: pa.Schema, stem: str, ending: str) -> StreamingHttpResponse:
    """Returns a download of these tables' rows, in the format that `ending` names."""
    # The first is read at once, so that files which cannot be read at all get an error and not a broken download.
    all_tables = chain(list(islice(tables, 1)), tables)
    chunks = _as_parquet(all_tables, schema) if ending == "parquet" else map(_as_lines, all_tables)
    return attachment(chunks, f"{stem}.{ending}", CONTENT_TYPES[ending])


def _as_lines(table: pa.Table) -> bytes:
    """Writes a JSON line for each row. A number that is not finite becomes null."""
    rows = table.to_pylist(maps_as_pydicts="lossy")
    return b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)


def _as_parquet(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[bytes]:
    written = BytesIO()
    with pq.ParquetWriter(written, schema) as writer:
        for table in tables:
            writer.write_table(table)
            # The writer keeps its own count of bytes, so those that have been sent can be dropped.
            yield written.getvalue()
            written.seek(0)
            written.truncate()
    yield written.getvalue()
