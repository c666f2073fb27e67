"""The page's account of a row, without a server."""

import msgspec

from chartwise_service import codecs
from chartwise_service.ui.trial import RowForm, describe


def try_row(model, row, absent, unknown):
    extras = {"predict": model.fit.extras, "project": model.fit.projection_extras}
    answers = {
        operation: getattr(model, operation)(row, absent=absent, unknown=unknown, include=include)
        for operation, include in extras.items()
        if operation in model.fit.operations
    }
    return describe(
        model, row, RowForm(absent, unknown), msgspec.json.decode(codecs.encode_json(answers))
    )
