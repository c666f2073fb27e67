"""How other programs lay out their tables. Teach the reader a new one here."""

import re
from functools import lru_cache
from typing import NamedTuple

UNNAMED = ("", "Unnamed: 0", "...1", "__index_level_0__")
"""pandas and readr give these names to a first column that had none."""

MOTHUR_LABELS = ["label", "Group", "numOtus"]
"""A .shared file starts with these. `Group` names the sample."""

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species", "strain")
RANK_PREFIXES = {"d": 0} | {letter: rank for rank, letter in enumerate("kpcofgst")}
LINEAGE_START = re.compile(r"(?:[dk]|D_0)__")
LINEAGE_COLUMN = re.compile(r"taxon(omy)?|(consensus ?)?lineage", re.IGNORECASE)
RANK_COLUMN = re.compile("|".join(("domain", *RANKS[:-1])), re.IGNORECASE)
ANNOTATIONS = re.compile(
    rf"{LINEAGE_COLUMN.pattern}|{RANK_COLUMN.pattern}"
    r"|confidence|consensus|sequence|ncbi_tax_id|clade_taxid",
    re.IGNORECASE,
)
"""Where each row is a feature, these columns describe it, and are not samples."""
UNCLASSIFIED = ("UNKNOWN", "UNCLASSIFIED")
"""MetaPhlAn's estimate of the reads that belong to no rank."""
DNA = re.compile(r"[ACGTN]{30,}")

MISSING_TERMS = {
    "INSDC:missing": (
        *("not applicable", "missing", "not collected", "not provided", "restricted access"),
    )
}
"""What each scheme of QIIME 2's #q2:missing takes for a missing value."""
DIRECTIVE = re.compile(rb'^"?#(q2:\w+|SampleID)\b.*', re.MULTILINE)


class Dialect(NamedTuple):
    """A table with a row per feature, which its header gives away."""

    header: str
    """How that starts, with tabs between its cells."""
    annotations: str = ""
    """Further columns that are not samples."""
    suffix: str = ""
    """Follows the name of each sample."""
    unmapped: tuple[str, ...] = ()
    """Rows that are not features."""
    stratum_mark: str | None = None
    """A row whose name goes on with this is a share of the row whose name stops before it."""
    is_profile: bool = False
    """One sample, which #SampleID names. Only what was found is listed, and rows may be short."""


QIIME = Dialect(r"(?i:#\s*(otu|feature)[ _]?id)(\t|$)")
_HUMANN = r"(Pathway|Gene ?Family)( HUMAnN[^\t]*)?"
DIALECTS = {
    "QIIME": QIIME,
    "MetaPhlAn profile": Dialect(
        r"#clade_name\t(?i:ncbi_tax_id|clade_taxid)\trelative_abundance",
        annotations=r"additional_species|coverage|estimated_number_of_reads_from_the_clade",
        is_profile=True,
    ),
    "MetaPhlAn": Dialect(r"#?clade_name\t"),
    "HUMAnN": Dialect(
        rf"(# ?)?{_HUMANN}\t",
        unmapped=("UNMAPPED", "READS_UNMAPPED", "UNINTEGRATED", "UNGROUPED"),
        stratum_mark="|",
    ),
    "Bracken": Dialect(
        r"name\ttaxonomy_id\ttaxonomy_lvl\t",
        annotations=r"taxonomy_(id|lvl)|.*_frac|(kraken_assigned|added|fraction_total)_reads",
        suffix="_num",
    ),
    "featureCounts": Dialect(
        r"[^\t]*\tChr\tStart\tEnd\tStrand\tLength\t", annotations=r"Chr|Start|End|Strand|Length"
    ),
}
HASH_HEADER = re.compile(rf"#((?i:\s*(otu|feature|sample)[ _]?id)|clade_name| ?{_HUMANN})$")
"""A line that starts so is the header, and not a comment."""


def dialect_of(header: list[str]) -> Dialect | None:
    return _dialect_starting("\t".join(header[:8])[:200])


@lru_cache(maxsize=64)
def _dialect_starting(start: str) -> Dialect | None:
    return next((each for each in DIALECTS.values() if re.match(each.header, start)), None)
