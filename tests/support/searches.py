"""All the bytes that the store and Temporal hold, to search for a text."""

import zlib
from pathlib import Path

import sqlalchemy as sa
from temporalio.api.history.v1 import History

from goalward.client.raw_history import raw_history
from goalward.store import tables


async def in_rows(client):
    def read(connection):
        rows = [
            (table, row) for table in tables.metadata.tables.values() for row in connection.execute(sa.select(table))
        ]
        histories = [zlib.decompress(row.history) for table, row in rows if table is tables.histories]
        return b"".join([*histories, *(repr(tuple(row)).encode() for _, row in rows)])

    return await client.connection.store.run(read)


async def in_files(client):
    store = client.connection.store
    if store.is_sqlite:
        return b"".join(file.read_bytes() for file in Path(".goalward").glob("goalward.db*"))

    def folder(connection):
        connection.exec_driver_sql("CHECKPOINT")
        query = "SELECT current_setting('data_directory'), pg_relation_filepath('goalward_facts')"
        return Path(*connection.exec_driver_sql(query).one()).parent

    return b"".join(file.read_bytes() for file in (await store.run(folder)).iterdir())


async def in_temporal(client):
    found = []
    async for listed in client.connection.temporal.list_workflows(f'TaskQueue = "{client.task_queue}"'):
        events = [event async for event in raw_history(client.connection, listed.id, listed.run_id)]
        found += [listed.raw_info.SerializeToString(), History(events=events).SerializeToString()]
    return b"".join(found)
