"""What the benchmarks share. It needs only pyarrow, so that the GPU benchmark can use it on a bare machine."""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tars_model import Catalog

warnings.filterwarnings("ignore", category=DeprecationWarning)

CHECKOUT = Path(__file__).parents[1]
BART = "facebook/bart-large-mnli"


def parser(description: str | None, work: bool = False) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, required=True, help="A folder per dataset; see docs/benchmarks.md.")
    if work:
        arguments.add_argument("--work", type=Path, required=True, help="Keeps trained models, so a rerun reuses them.")
    return arguments


def add_dtype(arguments: argparse.ArgumentParser) -> None:
    arguments.add_argument("--dtype", default="auto", help="For measuring; bfloat16 is faster on a CPU that has it.")


def load_test(data: Path, dataset: str, rows: int | None = None) -> tuple[pa.Table, Catalog]:
    return pq.read_table(data / dataset / "test.parquet").slice(0, rows), Catalog.load(data / dataset / "labels.csv")


def numbered(table: pa.Table) -> pa.Table:
    """Return the texts, with their row numbers as ids."""
    return pa.table({"id": pa.array(range(len(table)), pa.int64()), "text": table["text"]})


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - began, result


def remembered(file: Path, measure: Callable[[], Any]) -> Any:
    """So that a long benchmark carries on where it stopped."""
    if not file.exists():
        result = measure()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def tars_command(*arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", "pipeline", *map(str, arguments), "--json"]


def tars(*arguments: object, checkout: Path = CHECKOUT) -> dict[str, Any]:
    """Run a command of this checkout or of another, and return its result."""
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
    finished = subprocess.run(tars_command(*arguments), capture_output=True, text=True, env=environment)
    if finished.returncode:
        raise SystemExit(finished.stderr)
    return json.loads(finished.stdout)


def learn(train: pa.Table, catalog: Catalog, output: Path, storage: Path, recipe: Any = None, **options: Any) -> Any:
    """Run `adapt` on a table's texts, in this process and without MLflow, and return its result."""
    from pipeline.commands.adapt.run import USUAL_RECIPE, adapt_to, prepare_lesson
    from pipeline.commands.adapt.sample import find_corpus
    from pipeline.settings.training import AdaptSettings

    places = {"output": output, "storage": storage, "runner": "local"}
    settings = AdaptSettings.gather(inputs=train.select(["text"]), labels=catalog, **places, **options)
    return adapt_to(prepare_lesson(settings, find_corpus(settings), recipe or USUAL_RECIPE), "off")


def zero_shot_pipeline(model: str | Path, **options: Any) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options.setdefault("dtype", torch.float32)
    return transformers.pipeline("zero-shot-classification", str(model), **options)


def ask_pipeline(
    peer: Any, texts: list[str], catalog: Catalog, template: str, batch_size: int = 1
) -> list[list[float]]:
    """Scores in the catalog's order."""
    names = [label.name for label in catalog]
    answers = peer(texts, names, hypothesis_template=template, multi_label=True, batch_size=batch_size)
    return [[answer["scores"][answer["labels"].index(name)] for name in names] for answer in answers]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row as soon as it is measured."""
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
