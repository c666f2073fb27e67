"""The fields of each request. Their descriptions become the OpenAPI document."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from chartwise.data.columns import Absent, Unknown
from chartwise.data.labels import OutcomeType
from chartwise.data.schema import Missing
from chartwise.kinds.base import Extra

_Matrix: TypeAlias = list[list[float | bool | str | None] | dict[str, Any]]
_Keys: TypeAlias = list[str | int | float]

Rows: TypeAlias = Annotated[
    _Matrix | None,
    Meta(
        description="The table: a list of rows. A row is a list of cells, or an object keyed "
        "by column name. A cell is a number, text or a date as text, and `null` is a missing "
        "value. Required, unless the table comes as a file."
    ),
]
Features: TypeAlias = Annotated[
    list[str] | None, Meta(description="The names of the columns, for rows that are lists.")
]
Outcomes: TypeAlias = Annotated[
    list[bool | float | str | None] | None,
    Meta(description="One outcome per row: all numbers, all booleans or all text."),
]
Ids: TypeAlias = Annotated[_Keys | None, Meta(description="One id per row, which names it.")]
Groups: TypeAlias = Annotated[
    _Keys | None, Meta(description="One key per row. Rows of the same subject share a key.")
]
Weights: TypeAlias = Annotated[
    list[float] | None, Meta(description="One weight per row, 0 or greater.")
]
Segments: TypeAlias = Annotated[
    dict[str, list[str | int | float | bool | None]] | None,
    Meta(
        description="Under each name, such as `site`, one value per row. Each value gets a report "
        "of its own. At most 8 names, with 200 different values in all."
    ),
]
MissingRule: TypeAlias = Annotated[
    Missing | None,
    Meta(description="What becomes of missing cells. By default, as in the spec."),
]
Na: TypeAlias = Annotated[
    tuple[str, ...], Meta(description="Further spellings of a missing cell, such as -9999.")
]
Keep: TypeAlias = Annotated[
    tuple[str, ...],
    Meta(description="Columns that are features as they stand, whatever they look like."),
]


class Form(Struct, kw_only=True, forbid_unknown_fields=True):
    """The base of every request that `decode` reads."""


class TableForm(Form, kw_only=True):
    """A request with a table."""

    X: Rows = None
    features: Features = None


class TrainingForm(TableForm, kw_only=True):
    """A table that no model describes yet, to show how a fit would read it."""

    spec: Annotated[
        dict[str, Any], Meta(description="The spec to read the table for. By default, a chart's.")
    ] = {}
    outcome: Annotated[
        OutcomeType | None,
        Meta(
            description="What `y` stands for, to a chart or a pipeline that ends in one. By "
            "default as in the spec, or else as `y` suggests."
        ),
    ] = None
    missing: MissingRule = None
    na: Na = ()
    keep: Keep = ()
    y: Outcomes = None
    ids: Ids = None
    groups: Groups = None
    weights: Weights = None


class FitForm(TrainingForm, kw_only=True):
    """A spec, and the rows to fit it to."""

    spec: Annotated[dict[str, Any], Meta(description="The model's `kind` and its options.")]
    description: Annotated[
        str, Meta(max_length=10_000, description="A note that is kept with the version.")
    ] = ""


class RowsForm(TableForm, kw_only=True):
    """Rows for a fitted model."""

    ids: Ids = None
    absent: Annotated[
        Absent | None,
        Meta(description="`zero` fills in columns that the rows lack. By default, as in the spec."),
    ] = None
    unknown: Annotated[
        Unknown | None,
        Meta(description="`ignore` drops columns new to the model. By default, as in the spec."),
    ] = None
    missing: MissingRule = None


class PredictForm(RowsForm, kw_only=True):
    """Rows to predict. Those with `ids` are recorded, so that outcomes can follow."""

    groups: Groups = None
    segments: Segments = None
    include: Annotated[tuple[Extra, ...], Meta(description="Extras to add to the reply.")] = ()
    record: Annotated[
        Literal["best_effort", "required", "off"],
        Meta(
            description="If rows with `ids` cannot be recorded, `best_effort` still answers and "
            "`required` fails. `off` records nothing."
        ),
    ] = "best_effort"


class ProjectForm(RowsForm, kw_only=True):
    """Rows to score on the model's components."""

    include: Annotated[
        tuple[Literal["explanation"], ...],
        Meta(description="For PCA, `explanation` adds the columns behind each `t2` and `q`."),
    ] = ()


class ReconstructForm(RowsForm, kw_only=True):
    """Rows, or their scores, to rebuild from some of the components."""

    scores: Annotated[_Matrix | None, Meta(description="Rows of scores, in place of `X`.")] = None
    n_components: Annotated[
        int | None, Meta(description="Use this many leading components. By default, all.")
    ] = None
    components: Annotated[
        list[int] | None, Meta(description="Use these components, counted from 0.")
    ] = None


class SimulateForm(Form, kw_only=True):
    """A request for new rows drawn from the model."""

    n: Annotated[int, Meta(ge=1, description="The number of rows.")]
    seed: Annotated[int, Meta(ge=0, description="The same seed gives the same rows.")] = 0


class EvaluateForm(RowsForm, kw_only=True):
    """Rows with known outcomes, to judge the model on."""

    y: Outcomes = None
    groups: Groups = None
    weights: Weights = None
    segments: Segments = None
    ordered: Annotated[
        bool, Meta(description="The rows are in order of time, so the alarm keeps their order.")
    ] = False
    sampling: Annotated[
        Literal["population", "case_control"] | None,
        Meta(description="How the rows were drawn. Required if the spec has a `prevalence`."),
    ] = None


class OutcomesForm(Form, kw_only=True):
    """The outcomes of recorded predictions. As a file, it has an id and a target column."""

    ids: Ids = None
    y: Outcomes = None
    overwrite: Annotated[
        bool, Meta(description="Replace an earlier, different outcome of the same id.")
    ] = False


class DistancesForm(TableForm, kw_only=True):
    """Compositions, to measure the distances between."""


class UnfoldForm(TableForm, kw_only=True):
    """Compositions, to lay flat around a query."""

    query: Annotated[list[float], Meta(description="The composition to unfold around.")]


class FileOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to read a table that comes as a file."""

    target: Annotated[str | None, Meta(description="The column that supplies `y`.")] = None
    group: Annotated[str | None, Meta(description="The column that supplies `groups`.")] = None
    weight: Annotated[str | None, Meta(description="The column that supplies `weights`.")] = None
    segment: Annotated[
        tuple[str, ...],
        Meta(description="Columns that supply `segments`, features or not."),
    ] = ()
    id: Annotated[
        str | None,
        Meta(description="The column that supplies `ids`. An unnamed first one is `row_names`."),
    ] = None
    drop: Annotated[tuple[str, ...], Meta(description="Columns to leave out.")] = ()
    keep: Keep = ()
    na: Na = ()
    sheet: Annotated[
        str | None, Meta(description="The workbook's sheet. By default, the only one with data.")
    ] = None
    rank: Annotated[
        Literal["kingdom", "phylum", "class", "order", "family", "genus", "species", "strain"]
        | None,
        Meta(description="For features that are lineages: the rank to use, summing where needed."),
    ] = None
    transpose: Annotated[
        bool | None,
        Meta(description="The file has a row per feature. By default, its header tells."),
    ] = None
    header: Annotated[
        bool | None,
        Meta(description="Whether a first row of numbers names the columns (true) or is data."),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Meta(description="The decimal mark, for numbers such as 1,234 that leave it open."),
    ] = None
    totals: Annotated[
        bool | None,
        Meta(description="Whether the last row holds totals, to leave out (true), or is data."),
    ] = None
    verbatim: Annotated[
        tuple[str, ...],
        Meta(description="Columns in which `NA`, `TRUE` and `1` are text."),
    ] = ()
    holds: Annotated[
        Literal["X", "scores"], Meta(description="What the file is, for `reconstruct`.")
    ] = "X"
