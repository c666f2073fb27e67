import pytest

from chartwise_service.codecs.text import as_utf8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["é", "€\n", "±\n", "×\n", "a\n“CAFÉ”\n", "a\n„GRÜß“\n"])
def test_short_texts_are_not_misread(text, encoding):
    assert as_utf8(text.encode(encoding)).decode() == text
