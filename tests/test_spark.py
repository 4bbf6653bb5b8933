"""Spark reads an output, and runs a registered model. It needs Java, and the extra `spark`."""

import shutil
import sys

import pytest

import pipeline
from pipeline.tracking.store import mlflow_client, tracking_uri
from tests.tiny import LABELS, toy_rows

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")]
ROWS = toy_rows(30)
ROWS["text"][0] = None


@pytest.fixture(scope="module")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
        with builder.config("spark.driver.host", "127.0.0.1").getOrCreate() as session:
            yield session


@pytest.mark.parametrize("layout", ["documents", "pairs", "wide"])
def test_spark_reads_the_folder_as_it_is(spark, tmp_path, nli_model, layout):
    result = pipeline.score(ROWS, LABELS, tmp_path / "out", model=nli_model, layout=layout, track=False)
    found = [(row.id, row.label, row.status) for row in spark.read.parquet(result.output).collect()]
    expected = result.to_pandas()[["id", "label", "status"]].astype(object)
    assert sorted(found, key=str) == sorted(map(tuple, expected.where(expected.notna(), None).values), key=str)


def test_a_registered_model_runs_as_a_udf(spark, tmp_path, dual_model, monkeypatch):
    model = pipeline.finetune(ROWS, LABELS, tmp_path / "model", model=dual_model, register="spark", attach_report=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    with mlflow_client():
        import mlflow

        tag = mlflow.pyfunc.spark_udf(spark, "models:/spark/1", env_manager="local")
    frame = spark.createDataFrame([(text,) for text in ROWS["text"]], "text string")
    found = [row.tags for row in frame.select(tag("text").alias("tags")).collect()]
    expected = pipeline.predict(ROWS["text"], LABELS, model=model.output).predictions
    assert [(row.labels, row.status) for row in found] == [(row["labels"], row["status"]) for row in expected]
