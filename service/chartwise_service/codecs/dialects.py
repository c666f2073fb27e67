"""The names that other programs give to columns that are not measurements."""

import re

UNNAMED = ("", "Unnamed: 0", "...1", "__index_level_0__")
"""pandas and readr give these names to a first column that had none."""

MOTHUR_LABELS = ["label", "Group", "numOtus"]
"""A .shared file starts with these. `Group` names the sample."""

GENE_PLACES = ["Chr", "Start", "End", "Strand", "Length"]
"""featureCounts puts these between a gene's name and its counts."""

QIIME_NAME = r"(?i:#\s*(otu|feature)[ _]?id)"
QIIME_CORNER = re.compile(QIIME_NAME + "$")
"""Such a table has a row per feature."""

HASH_HEADER = re.compile(rf"({QIIME_NAME}|(?i:#\s*sample[ _]?id))$")
"""A line that starts so is the header, and not a comment."""

FEATURE_NAMES = re.compile(
    r"#?\s*((otu|asv|feature|gene|taxon)[ _.-]?(id)?|taxa|clade_name|representative_sequence)",
    re.IGNORECASE,
)
"""A first column of this name suggests a row per feature."""

ANNOTATIONS = re.compile(
    r"taxon(omy)?|(consensus ?)?lineage|confidence|consensus|sequence|ncbi_tax_id|clade_taxid"
    r"|domain|kingdom|phylum|class|order|family|genus|species",
    re.IGNORECASE,
)
"""Where each row is a feature, these columns describe it, and are not samples."""
