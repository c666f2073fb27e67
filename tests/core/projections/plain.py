"""Tables, and slow, plain statements of the methods to check the fast ones against."""

import numpy as np


def signal_table(n_rows, n_columns, *, rank=3, noise=0.1, seed=0):
    generator = np.random.default_rng(seed)
    scores = generator.standard_normal((n_rows, rank)) * 0.8 ** np.arange(rank)
    X = scores @ generator.standard_normal((rank, n_columns))
    X += noise * generator.standard_normal(X.shape)
    X += generator.standard_normal(n_columns)
    return X


def with_missing(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def held_out_errors(Z, folds, max_rank):
    """The summed absolute error of predicting each held-out cell from its row's other cells."""
    curve = np.zeros(max_rank)
    for fold in folds:
        training = np.delete(Z, fold, axis=0)
        mean = training.mean(axis=0)
        axes = np.linalg.svd(training - mean, full_matrices=False)[2].T
        for x in Z[fold] - mean:
            for k in range(max_rank):
                for j in range(len(x)):
                    others = np.arange(len(x)) != j
                    scores = np.linalg.lstsq(axes[others, : k + 1], x[others])[0]
                    curve[k] += abs(x[j] - axes[j, : k + 1] @ scores)
    return curve


def dineof(X, cells, tolerance):
    """The error at the reference cells after each step, with a full SVD for each."""
    is_reference = np.zeros(X.shape, bool)
    is_reference[tuple(np.transpose(cells))] = True
    used = ~np.isnan(X).all(axis=0)
    Z, is_reference = X[:, used] - np.nanmean(X[:, used], axis=0), is_reference[:, used]
    hidden, sigma, truth = np.isnan(Z) | is_reference, np.nanstd(Z, ddof=1), Z[is_reference]
    Z[hidden] = 0
    trace = [np.sqrt(np.mean(truth**2)) / sigma]

    def gains(rank):
        left, singular, right = np.linalg.svd(Z, full_matrices=False)
        np.copyto(Z, left[:, :rank] * singular[:rank] @ right[:rank], where=hidden)
        trace.append(np.sqrt(np.mean((Z[is_reference] - truth) ** 2)) / sigma)
        return trace[-2] - trace[-1] > tolerance

    for rank in range(1, min(Z.shape)):
        if rank > 1 and not gains(rank):
            break
        while gains(rank):
            pass
    return np.array(trace)
