"""Model files in the store, as rows of bounded size."""

import io
from collections.abc import Collection

from sqlalchemy import Connection, select

from slatewise.serving.tables import model_chunks

CHUNK_BYTES = 8 * 2**20


def list_kept_versions(connection: Connection) -> list[int]:
    return list(connection.scalars(select(model_chunks.c.version).distinct()))


def write_model_file(connection: Connection, version: int, data: bytes) -> None:
    """Add or replace the file of `version`."""
    delete_model_files(connection, [version])
    for chunk_index, offset in enumerate(range(0, len(data), CHUNK_BYTES)):
        chunk = data[offset : offset + CHUNK_BYTES]
        row = {"version": version, "chunk_index": chunk_index, "data": chunk}
        connection.execute(model_chunks.insert(), row)


def read_model_file(connection: Connection, version: int) -> bytes | None:
    """The file of `version`, or None if it is not kept."""
    # One statement reads one snapshot, so a concurrent rewrite cannot mix two files.
    query = select(model_chunks.c.data).where(model_chunks.c.version == version)
    query = query.order_by(model_chunks.c.chunk_index)
    buffer = io.BytesIO()
    buffer.writelines(connection.scalars(query, execution_options={"yield_per": 1}))
    return buffer.getvalue() or None


def delete_model_files(connection: Connection, versions: Collection[int]) -> None:
    connection.execute(model_chunks.delete().where(model_chunks.c.version.in_(versions)))
