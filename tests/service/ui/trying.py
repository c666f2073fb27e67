"""The page's account of a row, without a server."""

import msgspec

from chartwise_service import codecs
from chartwise_service.ui.trial import RowForm, describe


def try_row(model, row, absent, unknown):
    options = {"predict": {"include": model.fit.extras}, "project": {}}
    answers = {
        operation: getattr(model, operation)(row, absent=absent, unknown=unknown, **extra)
        for operation, extra in options.items()
        if operation in model.fit.operations
    }
    return describe(
        model, row, RowForm(absent, unknown), msgspec.json.decode(codecs.encode_json(answers))
    )
