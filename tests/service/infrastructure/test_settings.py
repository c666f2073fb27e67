from pathlib import Path

from chartwise_service.infrastructure.settings import Settings


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    table = page[page.index("## Settings") : page.index("## Upgrades")]
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in table] == []
