"""Fit the peers' models, with the scikit-learn of their own environment: fit_models.py FOLDER."""

import sys
from pathlib import Path

import joblib
import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

folder = Path(sys.argv[1])
with np.load(folder / "tables.npz") as tables:
    neighbours = KNeighborsClassifier(60).fit(tables["study"], tables["y"])
    joblib.dump(neighbours, folder / "chart.joblib")
    joblib.dump(PCA(10).fit(tables["wide"]), folder / "pca.joblib")
