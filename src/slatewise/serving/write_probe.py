"""A test of whether the store can take events."""

import os

from slatewise.serving.store import Store
from slatewise.serving.tables import events, requests

_BYTES_PER_ROW = 4_096


def probe_write(store: Store, size: int) -> None:
    """Write about `size` bytes of events and delete them in the same transaction.

    It uses the real tables, since a table with free space still takes writes on a full disk.
    """
    keys = [os.urandom(16) for _ in range(1 + size // _BYTES_PER_ROW)]
    with store.writing() as (connection, now):
        event = {"time": now, "deadline": now, "visit": 0, "arm": "", "explored": False}
        connection.execute(events.insert().values(**event, reply=b""), [{"key": k} for k in keys])
        # Random bytes, because bodies are compressed.
        bodies = [{"key": key, "body": os.urandom(min(size, _BYTES_PER_ROW))} for key in keys]
        connection.execute(requests.insert().values(user=b"", shown=b""), bodies)
        for table in (events, requests):
            connection.execute(table.delete().where(table.c.key.in_(keys)))
