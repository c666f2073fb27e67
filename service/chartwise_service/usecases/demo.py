"""A synthetic model to try."""

import numpy as np

import chartwise
from chartwise_service.usecases.services import Services

NAME = "demo"
EXAMPLE_ROW = {"taxon_a": 880, "taxon_b": 1000, "taxon_c": 300, "taxon_d": 120}
_SPEC = {
    "kind": "chart",
    "geometry": "simplex",
    "directions": "pls",
    "support_size": 120,
    "dimension": 1,
    "ridge": 1,
}


def seed_demo(services: Services) -> None:
    """Add the model, unless one of its name exists."""
    if services.catalog.refresh_model(NAME).entries:
        return
    random = np.random.default_rng(0)
    # The risk rises as the second taxon overtakes the first.
    lead = random.uniform(-0.2, 0.2, 2000)
    shares = [1 - np.maximum(lead, 0), 1 + np.minimum(lead, 0)]
    shares += [random.uniform(0.1, 0.5, len(lead)), random.uniform(0.1, 0.14, len(lead))]
    counts = np.round(1000 * np.column_stack(shares), 1)
    y = random.random(len(lead)) < 1 / (1 + np.exp(1 - 10 * lead))
    model = chartwise.fit(_SPEC, counts, y.astype(float), features=list(EXAMPLE_ROW))
    services.versions.add(NAME, model, "Synthetic data, for demonstration only.")
