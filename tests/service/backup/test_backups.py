import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from tests.components import eventually, free_port
from tests.service.running import Server, expect, labelled_rows, run
from tests.service.stores import FolderStore

ROWS = labelled_rows(5, seed=9)["X"]
on_one_setup = pytest.mark.setups("folder")


def succeed(*arguments, store):
    result = run(*arguments, **store.settings)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refuse(*arguments, store):
    result = run(*arguments, **store.settings)
    assert result.returncode == 1, result.stdout
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_backup_under_change_restores_whole_to_the_other_setup(
    start, store, setup_name, new_store, tmp_path
):
    server, stopping = start(), threading.Event()
    server.fit("kept", description="Zero\x00é")
    answer = server.use("kept", "predict", X=ROWS, ids=list("abcde"))
    outcomes = {"ids": list("abc"), "y": [0, 1, 1]}
    expect(200, server.http.post("/v1/models/kept/outcomes", json=outcomes))

    def churn():
        for seed in count():
            number = server.fit("busy", **labelled_rows(seed=seed))["version"]
            expect(200, server.promote("busy", number))
            if number > 1:
                expect(204, server.http.delete(f"/v1/models/busy/versions/{number - 1}"))
            if stopping.is_set():
                return

    with ThreadPoolExecutor() as threads:
        churning = threads.submit(churn)
        try:
            succeed("backup", tmp_path / "backup", store=store)
            succeed("verify", store=store)
        finally:
            stopping.set()
        churning.result()
    server.kill()

    other = new_store("shared" if setup_name == "folder" else "folder", tmp_path / "other")
    assert "skips the next 1000" in succeed("restore", tmp_path / "backup", store=other)
    assert "owns" not in succeed("verify", store=other)
    restored, saved = other.rows(), FolderStore(tmp_path / "backup").rows()
    assert restored | {"models": None} == saved | {"models": None}
    with closing(Server(tmp_path / "other.log", **other.settings)) as server:
        assert server.use("kept", "predict", X=ROWS, ids=list("abcde")) == answer
        assert server.http.post("/v1/models/kept/outcomes", json=outcomes).json()["repeated"] == 3
        assert server.use("busy", "predict", X=ROWS)["model"] == "busy"
        assert server.fit("kept")["version"] == 1002
        expect(200, server.promote("kept", 1002))


def test_a_restore_in_place_undoes_later_changes_and_reuses_no_number(start, store, tmp_path):
    server = start()
    server.fit("model")
    answer = server.use("model", "predict", X=ROWS)
    succeed("backup", tmp_path / "backup", store=store)
    server.fit("model", **labelled_rows(seed=1))
    expect(200, server.promote("model", 2))
    expect(204, server.http.delete("/v1/models/model/versions/1"))

    assert "--replace" in refuse("restore", tmp_path / "backup", store=store)
    succeed("restore", tmp_path / "backup", "--replace", store=store)

    eventually(lambda: server.use("model", "predict", X=ROWS) == answer)
    assert server.fit("model")["version"] == 3


def test_a_restored_database_never_reuses_the_id_of_a_deleted_version(start, store, tmp_path):
    server = start()
    server.fit("model")
    expect(204, server.http.delete("/v1/models/model?force=true"))
    succeed("backup", tmp_path / "backup", store=store)

    with closing(Server(tmp_path / "backup.log", data_dir=tmp_path / "backup")) as server:
        server.fit("other")
    assert [row["id"] for row in FolderStore(tmp_path / "backup").rows()["versions"]] == [2]


@on_one_setup
def test_a_queued_job_is_backed_up_with_its_upload(start, store, tmp_path):
    server = start(fit_workers=0)
    url = server.submit("model")
    succeed("backup", tmp_path / "backup", store=store)
    server.kill()
    shutil.rmtree(store.folder)
    succeed("restore", tmp_path / "backup", store=store)

    assert start().job(url, "succeeded")["version"] == 1


@on_one_setup
def test_damage_is_reported_mended_and_never_restored_unasked(start, store, tmp_path):
    server, good, bad = start(), tmp_path / "good", tmp_path / "bad"
    server.fit("sound", **labelled_rows(seed=1))
    version = server.fit("hurt")
    succeed("backup", good, store=store)
    store.truncate(version)

    assert "Version 1 of 'hurt'" in refuse("verify", store=store)
    assert "version 1 of 'hurt'" in refuse("backup", bad, store=store)
    fresh = FolderStore(tmp_path / "fresh")
    assert "--allow-damage" in refuse("restore", bad, store=fresh)
    assert fresh.rows()["versions"] == []
    refuse("restore", bad, "--allow-damage", store=fresh)
    assert len(fresh.rows()["versions"]) == 2

    assert "Put back 1 " in succeed("restore", good, "--artifacts-only", store=store)
    eventually(lambda: server.http.post("/v1/models/hurt/predict", json={"X": ROWS}).is_success)


def test_a_mistaken_folder_is_named(tmp_path):
    store = FolderStore(tmp_path / "data")
    assert "no database" in refuse("backup", tmp_path / "backup", store=store)
    succeed("migrate", store=store)
    assert "not empty" in refuse("backup", tmp_path, store=store)
    assert "not a finished backup" in refuse("restore", tmp_path, store=store)

    (store.folder / "chartwise.db").write_bytes(b"not a database" * 1000)
    assert "not a database" in refuse("verify", store=store)


def test_a_folder_is_never_passed_over_for_a_url_left_in_the_shell(tmp_path):
    url = f"postgresql://127.0.0.1:{free_port()}/live"
    for command in (["verify"], ["restore", tmp_path, "--replace"], ["backup", tmp_path]):
        result = run(*command, "--data-dir", tmp_path, database_url=url)

        assert result.returncode == 2 and "CHARTWISE_DATABASE_URL is set" in result.stderr
