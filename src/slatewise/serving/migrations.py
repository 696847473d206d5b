"""Upgrades of a store's tables from earlier formats."""

from sqlalchemy import Connection, column, func, literal, select, table

from slatewise.serving import model_files
from slatewise.serving.tables import FORMAT, controls, metadata, model_chunks, models


def migrate_store(connection: Connection) -> None:
    """Upgrade to `FORMAT` within the caller's exclusive transaction, so all of it or none."""
    # Read under the lock: another process may have migrated the store in the meantime.
    stored_format = connection.execute(select(controls.c.format)).scalar_one()
    for source_format in range(stored_format, FORMAT):
        _MIGRATIONS[source_format](connection)
        connection.execute(controls.update().values(format=source_format + 1))


def _migrate_format_1(connection: Connection) -> None:
    """Add the outage tables, and move each model file from `models.data` to `model_chunks`."""
    metadata.create_all(connection)
    source = table(models.name, column("version"), column("data"))
    sizes = select(source.c.version, func.length(source.c.data)).where(source.c.data.is_not(None))
    for version, size in connection.execute(sizes).all():
        # The database slices the value, which may be too large to send to a client.
        for chunk_index, offset in enumerate(range(0, size, model_files.CHUNK_BYTES)):
            data = func.substr(source.c.data, offset + 1, model_files.CHUNK_BYTES)
            chunk = select(source.c.version, literal(chunk_index), data)
            chunk = chunk.where(source.c.version == version)
            connection.execute(model_chunks.insert().from_select(list(model_chunks.c), chunk))
    # Not DROP COLUMN: SQLite before 3.35 lacks it, and PostgreSQL would keep the data on disk.
    records = [dict(row) for row in connection.execute(select(models)).mappings()]
    models.drop(connection)
    models.create(connection)
    if records:
        connection.execute(models.insert(), records)


_MIGRATIONS = {1: _migrate_format_1}
