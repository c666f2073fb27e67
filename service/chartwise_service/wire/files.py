"""A file into a table and the columns that go with it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from chartwise.errors import InvalidInput, quoted
from chartwise.limits import Limits
from chartwise.table import Table
from chartwise_service.wire.errors import Undecodable
from chartwise_service.wire.fields import ROLES
from chartwise_service.wire.forms import FileOptions, Form


def read_file(
    file: bytes,
    metadata: bytes | None,
    form: Form,
    options: FileOptions,
    limits: Limits,
    set_aside: Sequence[str],
) -> dict[str, Any]:
    try:
        sheet = pyarrow.csv.read_csv(pa.py_buffer(file))
    except pa.ArrowInvalid as error:
        raise Undecodable(f"The file cannot be read: {error}.") from None
    limits.check_shape("The file", *sheet.shape)
    roles = {ROLES[role]: name for role in ROLES if (name := getattr(options, role))}
    aside = (*roles.values(), *options.drop)
    if missing := set(aside) - set(sheet.column_names):
        raise InvalidInput(f"The file lacks the columns {quoted(missing)}.", "missing_column")
    content = {field: sheet[name].to_pylist() for field, name in roles.items()}
    names = tuple(name for name in sheet.column_names if name not in (*aside, *set_aside))
    if names:
        content["table"] = Table(np.column_stack([sheet[name] for name in names]) * 1.0, names)
    return content | {"set_aside": aside}
