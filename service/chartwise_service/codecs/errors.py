"""Refusals that concern the bytes of a request or a reply, not their meaning."""

from chartwise.errors import ChartwiseError


class Undecodable(ChartwiseError):
    """Bytes that are not what their format requires."""

    code = "undecodable"


class UnsupportedMediaType(ChartwiseError):
    code = "unsupported_media_type"


class NotAcceptable(ChartwiseError):
    code = "not_acceptable"
