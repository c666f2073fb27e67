"""Calls a server with the client `generated`. Arguments: its URL, and a name for a model."""

import io
import sys
import time


def main(url, name):
    from generated import Client, models
    from generated.api.aliases import promote
    from generated.api.fitting import fit, get_job, import_artifact
    from generated.api.open_inference_protocol import infer
    from generated.api.using_a_model import evaluate, predict, project
    from generated.api.versions import export_artifact, list_versions
    from generated.types import File

    client = Client(url)
    X = [[row / 10, row * 7 % 11, row * 5 % 13] for row in range(60)]
    y = [int(row + row * 3 % 20 > 38) for row in range(60)]

    def fitted(model, spec):
        rows = [[row / 60] for row in range(60)] if spec.kind.value == "external" else X
        body = models.FitForm(spec=spec, x=rows, y=y, features=list("abc"[: len(rows[0])]))
        version = fit.sync(model, client=client, body=body)
        assert isinstance(version, models.Version), version
        return version

    # A generated class sends every default of the document, which must all be valid together.
    for spec_class in (getattr(models, n) for n in models.__all__ if n.endswith("Spec")):
        if kinds := getattr(models, f"{spec_class.__name__}Kind", None):
            (kind,) = kinds
            pca = models.PcaSpec(kind=models.PcaSpecKind.PCA)
            steps = {"steps": [pca]} if kind.value == "pipeline" else {}
            fitted(f"{name}-{kind.value}", spec_class(kind=kind, **steps))
    scores = project.sync(f"{name}-pca", client=client, body=models.ProjectForm(x=X[:2]))
    assert len(scores.scores) == len(scores.diagnostics.t2) == 2

    fitted(name, models.ChartSpec(kind=models.ChartSpecKind.CHART))
    body = models.PredictForm(x=[X[0], X[-1]], include=[models.PredictFormIncludeItem.DETAILS])
    answer = predict.sync(name, client=client, body=body)
    assert answer.predicted == [0, 1] and len(answer.diagnostics.radius) == 2, answer
    assert evaluate.sync(name, client=client, body=models.EvaluateForm(x=X, y=y)).n == 60
    problem = predict.sync(name, client=client, body=models.PredictForm(x=[[1]]))
    assert (problem.status, problem.code) == (422, "wrong_column_count")

    tensor = models.InputTensor("X", [1, 3], models.InputTensorDatatype.FP64, data=X[0])
    outputs = infer.sync(name, client=client, body=models.InferenceRequest([tensor])).outputs
    assert next(o.data for o in outputs if o.name == "probability") == answer.probability[:1]

    def table():
        rows = "".join(f"{a},{b},{c},{label},x,z\n" for (a, b, c), label in zip(X, y, strict=True))
        return File(io.BytesIO(f"a,b,c,ill,site,lab\n{rows}".encode()), "table.csv")

    form = models.FitFilesBody(
        file=table(), spec='{"kind": "chart"}', target="ill", drop=["site", "lab"], totals=False
    )
    job = fit.sync(name, client=client, body=form, prefer="respond-async")
    while job.state.value in ("queued", "running"):
        time.sleep(0.05)
        job = get_job.sync(job.id, client=client)
    assert job.version == 2, job
    assert promote.sync(name, "production", client=client, body=models.Promotion(2)).version == 2
    from_file = predict.sync(name, client=client, body=table(), drop=["site", "lab"])
    assert (from_file.version, from_file.probability[0]) == (2, answer.probability[0])

    artifact = export_artifact.sync_detailed(name, "1", client=client).content
    assert import_artifact.sync(name, client=client, body=File(io.BytesIO(artifact))).version == 3
    assert [each.version for each in list_versions.sync(name, client=client).items] == [1, 2, 3]


if __name__ == "__main__":
    main(*sys.argv[1:])
