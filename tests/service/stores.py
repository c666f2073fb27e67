"""Real PostgreSQL and MinIO servers on loopback, and a look inside either set-up's storage."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import sqlalchemy as sa
from obstore.store import LocalStore, S3Store

from chartwise_service.infrastructure.database.tables import metadata
from tests.components import eventually, free_port, program

PASSWORD = "dummy-database-password"


class Component:
    """A server that can stop and start again, on the same port and with the same data."""

    stop_signal = signal.SIGKILL

    def launch(self, command, **options):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

        def started():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(httpx.TransportError, psycopg.OperationalError):
                return self.is_ready()

        eventually(started)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        leader = psutil.Process(self.process.pid)
        leader.suspend()
        family = [leader, *leader.children()]
        try:
            for process in family:
                process.suspend()
            yield
        finally:
            for process in family:
                process.resume()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Component):
    # As in a crash, nothing is flushed. SIGKILL would leave its children running.
    stop_signal = signal.SIGQUIT

    def __init__(self):
        initdb, self.port = program("initdb"), free_port()
        # It refuses to run as root, and no other user can enter pytest's own folders.
        self.folder = Path(tempfile.mkdtemp(prefix="chartwise-postgres-"))
        self.options = {"cwd": self.folder, "user": "nobody" if os.geteuid() == 0 else None}
        if self.options["user"]:
            shutil.chown(self.folder, self.options["user"])
        (self.folder / "password").write_text(PASSWORD)
        options = "-D data -U chartwise --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        subprocess.run([initdb, *options.split()], check=True, capture_output=True, **self.options)
        self.start()

    def start(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.launch([program("postgres"), "-D", "data", *address], **self.options)

    def is_ready(self):
        self.execute("SELECT 1")
        return True

    def url(self, database):
        return f"postgresql://chartwise:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)


class Minio(Component):
    BUCKET, KEY, SECRET = "chartwise", "dummykey", "dummysecret"

    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        (folder / "data" / self.BUCKET).mkdir(parents=True)
        self.start()

    def start(self):
        variables = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.KEY,
            "MINIO_ROOT_PASSWORD": self.SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [program("minio"), "server", self.folder / "data", "--address", self.address]
        self.launch(command, env=variables)

    def is_ready(self):
        return httpx.get(f"{self.url}/minio/health/cluster").status_code == 200


class Store:
    """`settings` points a process at the store. `engine` and `objects` go behind its back."""

    def keys(self):
        return sorted(item["path"] for item in self.objects.list().collect())

    def key_of(self, version):
        (key,) = (key for key in self.keys() if version["digest"] in key)
        return key

    def truncate(self, version):
        key = self.key_of(version)
        self.objects.put(key, bytes(self.objects.get(key).bytes())[:-100])

    def rows(self):
        with self.engine.connect() as connection:
            return {
                table.name: [
                    row._asdict()
                    for row in connection.execute(table.select().order_by(*table.primary_key))
                ]
                for table in metadata.sorted_tables
            }

    def replace_rows(self, rows):
        with self.engine.begin() as connection:
            for table in reversed(metadata.sorted_tables):
                connection.execute(table.delete())
            for table in metadata.sorted_tables:
                if rows[table.name]:
                    connection.execute(table.insert(), rows[table.name])


class FolderStore(Store):
    def __init__(self, folder):
        self.folder, self.settings = folder, {"data_dir": folder}
        self.engine = sa.create_engine(f"sqlite:///{folder}/chartwise.db", poolclass=sa.NullPool)

    @property
    def objects(self):
        return LocalStore(self.folder / "objects", mkdir=True)


class SharedStore(Store):
    def __init__(self, folder, postgres, minio):
        name = f"test_{uuid.uuid4().hex[:12]}"
        postgres.execute(f"CREATE DATABASE {name}")
        # With a key and an endpoint given, the S3 client looks nowhere else for either.
        s3 = {
            "access_key_id": minio.KEY,
            "secret_access_key": minio.SECRET,
            "endpoint": minio.url,
            "region": "us-east-1",
        }
        self.settings = {
            "data_dir": folder,
            "database_url": postgres.url(name),
            "artifacts_url": f"s3://{minio.BUCKET}/{name}",
            "AWS_ALLOW_HTTP": "true",
        } | {f"AWS_{option.upper()}": value for option, value in s3.items()}
        self.objects = S3Store(minio.BUCKET, prefix=name, client_options={"allow_http": True}, **s3)
        url = sa.make_url(postgres.url(name)).set(drivername="postgresql+psycopg")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
