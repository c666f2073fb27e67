"""A version's page, with its plots and the form to try a row."""

import asyncio
from functools import partial
from typing import Any, Self
from urllib.parse import parse_qs

import msgspec
from litestar import Response, get, post
from litestar.di import NamedDependency
from litestar.params import FromPath

from chartwise import InvalidInput, LimitExceeded, Model
from chartwise.data.columns import Absent, Unknown
from chartwise.data.schema import Missing
from chartwise_service import codecs
from chartwise_service.api import access
from chartwise_service.api.contract import Contract
from chartwise_service.api.pages import columns, links
from chartwise_service.api.pages.rendering import PRIVATE, image, page
from chartwise_service.api.problems import as_problem
from chartwise_service.api.requests import AnyRequest, Query, parse_query, read_body
from chartwise_service.codecs.media import CSV
from chartwise_service.errors import Unauthenticated, Unavailable
from chartwise_service.keys import Access
from chartwise_service.names import parse_ref
from chartwise_service.usecases import trial
from chartwise_service.usecases.batches import LONG
from chartwise_service.usecases.browsing import VersionView
from chartwise_service.usecases.plots.gallery import access_to
from chartwise_service.usecases.services import Services

_MAX_FORM_BYTES = 4 * 2**20
_MAX_FIELDS = 96


class ScopeQuery(Query, frozen=True, forbid_unknown_fields=False):
    scope: Access = "read"


class ImageQuery(Query, frozen=True, forbid_unknown_fields=False):
    narrow: bool = False


class RowForm(msgspec.Struct, frozen=True):
    absent: Absent
    unknown: Unknown
    cells: list[str] = []
    row: str | None = None
    """What was pasted, in place of `cells`."""
    missing: Missing | None = None
    times: list[str] = []
    """For each cell, the time of day that was given beside a date."""

    @classmethod
    def read(cls, body: bytes, spec: dict[str, Any]) -> Self:
        try:
            fields = parse_qs(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
        except ValueError:
            raise codecs.Undecodable("The body is not the form on this page.") from None
        row = fields["row"][0] if "row" in fields else None
        # Only a pasted row has a box for unknown columns.
        ignores = spec["unknown"] == "ignore" if row is None else "unknown" in fields
        absent: Absent = "zero" if "absent" in fields else "error"
        unknown: Unknown = "ignore" if ignores else "error"
        cells = fields.get("cell", [])
        times = [fields.get(f"time{at}", [""])[0] for at in range(len(cells))]
        return cls(absent, unknown, cells, row, "zero" if "missing" in fields else None, times)

    def try_on(self, model: Model) -> trial.Trial:
        if self.row is None:
            timed = zip(self.cells, self.times, strict=True)
            cells = [f"{cell}T{time}" if cell and time else cell for cell, time in timed]
            row = trial.typed_row(model, cells, self.absent)
        else:
            row = trial.pasted_row(model, self.row)
        return trial.try_row(model, row, self.absent, self.unknown, self.missing)


@get(links.VERSION, contract=Contract("read"))
async def version_page(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[str]:
    # A browser asks for another password only after a 401.
    if not access.allows(request.scope, scope := parse_query(request, ScopeQuery).scope):
        raise Unauthenticated(
            f"Reload the page, and enter a key with the scope '{scope}' as the password.",
            "scope_too_small",
        )
    view = await asyncio.to_thread(services.browsing.version, name, parse_ref(ref))
    form = RowForm(view.version.spec["absent"], view.version.spec["unknown"])
    return await _page(request, services, view, form)


@post(links.VERSION, contract=Contract("predict"))
async def try_row(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    ref: FromPath[str],
) -> Response[str]:
    body = await read_body(request.scope, request.receive, _MAX_FORM_BYTES)
    view = await asyncio.to_thread(services.browsing.version, name, parse_ref(ref))
    form = await asyncio.to_thread(RowForm.read, body, view.version.spec)
    served = await services.inference.open(name, view.version.version)
    try:
        answer = await services.batches.run(LONG, partial(form.try_on, served.model))
    except (InvalidInput, LimitExceeded, codecs.Undecodable, codecs.UnsupportedMediaType) as error:
        return await _page(request, services, view, form, as_problem(error).status, refusal=error)
    return await _page(request, services, view, form, answer=answer)


@get(links.VERSION + "/plots/{plot:str}", contract=Contract("read"))
async def plot_image(
    request: AnyRequest,
    services: NamedDependency[Services],
    name: FromPath[str],
    ref: FromPath[str],
    plot: FromPath[str],
) -> Response[bytes]:
    entry, offer = await services.plots.find(name, parse_ref(ref), plot)
    access.require(request.scope, access_to(offer))
    narrow = parse_query(request, ImageQuery).narrow
    return image(await services.plots.draw(entry, offer, {}, "svg", narrow=narrow))


@get(links.VERSION + "/row.csv", contract=Contract("read"))
async def blank_row(
    services: NamedDependency[Services], name: FromPath[str], ref: FromPath[str]
) -> Response[bytes]:
    version = (await asyncio.to_thread(services.browsing.version, name, parse_ref(ref))).version
    body = await services.batches.run(LONG, partial(columns.blank_row, version))
    attachment = {"Content-Disposition": f'attachment; filename="{name}-row.csv"'}
    return Response(body, media_type=CSV, headers=PRIVATE | attachment)


async def _page(
    request: AnyRequest,
    services: Services,
    view: VersionView,
    form: RowForm,
    status: int = 200,
    *,
    answer: trial.Trial | None = None,
    refusal: Exception | None = None,
) -> Response[str]:
    # The rest of the page needs no artifact, and is wanted most when that is broken.
    try:
        listed = await services.plots.available(view.version.model, view.version.version)
        plots, outage = listed.items, None
    except Unavailable as error:
        plots, outage = [], error
    shown = {"form": form, "trial": answer, "refusal": refusal, "plots": plots, "outage": outage}
    return await page(request, "version.html", status, view=view, **shown)


ROUTES = [version_page, try_row, plot_image, blank_row]
