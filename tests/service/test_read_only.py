import shutil
from pathlib import Path

import pytest
from numba.core.caching import UserProvidedCacheLocator

import chartwise
from tests.service.mounts import private_mounts

_ALL_BUT_THE_FIRST_READ_ONLY = """
mount --bind "$1" "$1"; shift
for folder; do mount --rbind "$folder" "$folder"; mount -o remount,bind,ro "$folder"; done
"""


@pytest.mark.setups("folder")
def test_only_the_data_folder_needs_to_be_writable(start, store):
    core = Path(chartwise.__file__).parent
    # What the first start would spend a minute compiling.
    for file in core.rglob("__pycache__/*.nb[ci]"):
        name = UserProvidedCacheLocator.get_suitable_cache_subpath(str(file.parent))
        (folder := store.folder / "kernels" / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    store.folder.mkdir(exist_ok=True)
    project = Path(__file__).parents[2]
    locked = ["/tmp", "/var/tmp", Path.home(), project]

    with private_mounts(_ALL_BUT_THE_FIRST_READ_ONLY, store.folder, *locked) as (wrapper, root):
        with pytest.raises(OSError, match="Read-only"):
            (root / core.relative_to("/") / "written").touch()
        server = start(wrapper=[*wrapper, f"--wd={root}{project}"])
        server.fit("model")

        assert server.use("model", "predict", X=[[0.5] * 3])["version"] == 1
        assert '"warning"' not in server.log_file.read_text()
