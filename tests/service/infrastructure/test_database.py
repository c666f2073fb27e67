import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from chartwise import InvalidInput
from chartwise_service.backup.store import keys_in_trash
from chartwise_service.infrastructure.database import bulk
from chartwise_service.infrastructure.database.engine import Database
from chartwise_service.infrastructure.database.tables import metadata, trash
from chartwise_service.infrastructure.extras import MissingExtra
from chartwise_service.infrastructure.object_store import ObjectStore
from chartwise_service.infrastructure.settings import Settings
from tests.components import free_port
from tests.service.running import run
from tests.service.stores import PASSWORD


def migrate(store):
    settings = Settings(
        data_dir=str(store.settings["data_dir"]), database_url=store.settings.get("database_url")
    )
    with closing(Database(settings)) as database:
        database.migrate()


def test_the_migrations_give_exactly_the_schema_even_when_replicas_race(store):
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: run("migrate", **store.settings), range(3)))
    assert [result.returncode for result in results] == [0] * 3, results

    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []
        # Alembic does not compare primary keys.
        for table in metadata.sorted_tables:
            key = context.connection.dialect.get_pk_constraint(connection, table.name)
            assert key["constrained_columns"] == table.primary_key.columns.keys()


def test_a_release_runs_on_the_next_releases_schema(store, start):
    migrate(store)
    with store.engine.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE versions ADD COLUMN later TEXT")
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    assert start().fit("model")["version"] == 1


def test_without_leave_to_migrate_an_old_database_is_refused(tmp_path):
    result = run("serve", "--no-migrate", data_dir=tmp_path, port=0)
    assert (result.returncode, "chartwise migrate" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:sec@ret@127.0.0.1/db",
        "postgresql://user:secret/db",
        "mysql://user:secret@127.0.0.1/db",
        "host=127.0.0.1 password=secret",
    ],
)
def test_an_unusable_database_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput, match="must have the form") as raised:
        Database(Settings(database_url=url))
    assert "ret" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("url", ["s3://key:secret@bucket", "memory:///", "bucket/secret"])
def test_an_unusable_artifacts_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput, match="s3://bucket/prefix") as raised:
        ObjectStore(Settings(artifacts_url=url))
    assert "secret" not in str(raised.value)


def test_a_failure_to_connect_names_its_cause_but_not_the_password(postgres):
    url = postgres.url("postgres")
    for wrong, cause in [
        (url.replace(PASSWORD, PASSWORD + "2"), "authentication failed"),
        (url.replace(str(postgres.port), str(free_port())), "refused"),
    ]:
        result = run("migrate", database_url=wrong)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
        assert PASSWORD not in result.stderr


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtra, match=r'pip install "\.\[postgres\]"'):
        Database(Settings(database_url="postgresql://127.0.0.1/db"))


def test_sqlites_scratch_files_are_in_the_data_folder(tmp_path):
    folder = tmp_path / "it's data"
    with closing(Database(Settings(data_dir=str(folder)))) as database, database.write() as sql:
        sql.exec_driver_sql("CREATE TEMP TABLE large AS SELECT zeroblob(10000000)")
        opened = [file.resolve() for file in Path("/proc/self/fd").iterdir()]

    assert folder in [file.parent for file in opened if file.name.startswith("etilqs")]


@pytest.mark.setups("folder")
def test_what_is_made_in_a_folder_that_others_can_open_is_private(start, store, tmp_path):
    backup = tmp_path / "backup"
    for folder in (store.folder, backup):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    start().fit("model")
    assert run("backup", backup, **store.settings).returncode == 0

    for folder in (store.folder, backup):
        made = [*folder.glob("chartwise.db*"), folder / "objects", *folder.rglob("*.zip")]
        assert len(made) >= 3
        assert [path for path in made if path.stat().st_mode & 0o077] == []


def test_a_write_that_fails_leaves_nothing_and_frees_the_writer(tmp_path):
    with closing(Database(Settings(data_dir=str(tmp_path)))) as database:
        database.migrate()
        with pytest.raises(ZeroDivisionError), database.write() as connection:
            connection.execute(trash.insert().values(key="lost", due_at=0))
            raise ZeroDivisionError
        with database.write() as connection:
            connection.execute(trash.insert().values(key="kept", due_at=0))
        with database.read() as connection:
            assert keys_in_trash(connection) == {"kept"}


@pytest.mark.setups("shared")
def test_a_servers_own_defaults_weaken_nothing(store, postgres):
    url = store.settings["database_url"]
    lax = {
        "synchronous_commit": "off",
        "default_transaction_isolation": "serializable",
        "extra_float_digits": "0",
        "client_encoding": "LATIN1",
    }
    for name, value in lax.items():
        postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {name} = '{value}'")
    lax["transaction_isolation"] = lax.pop("default_transaction_isolation")

    with closing(Database(Settings(database_url=url))) as database, database.write() as connection:
        found = [bulk.scalar(connection, f"SHOW {name}") for name in lax]

    assert found == ["on", "1", "UTF8", "read committed"]


@given(st.lists(st.none() | st.floats(0, 1) | st.floats(-1e280, 1e280), min_size=1))
def test_reals_come_out_of_sqlite_as_they_went_in(values):
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        ((table, cells),) = bulk.values_table(connection, ("real",), [(value,) for value in values])
        rows = bulk.fetch_columns(connection, {"column1": "real"}, f"SELECT * FROM {table}", *cells)
    np.testing.assert_allclose(rows["column1"], np.array(values, float), rtol=3e-16)
