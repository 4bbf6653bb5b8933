"""Check `--dtype int8` or `bfloat16` against float32 on a sample, once for each model and catalog on a machine."""

import json
import logging
import platform
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pipeline.commands.score.estimate import sample_of
from pipeline.models.scorer import Scorer
from pipeline.runners.scoring.work import PlannedRun
from pipeline.runners.session import has_cluster
from tars_model.cache import cached_folder
from tars_model.engines.runtime import Runtime
from tars_model.errors import TarsError, first_line
from tars_model.fingerprints import fingerprint_json

MOST_TEXTS = 400
MOST_SECONDS = 20
SAME_DECISIONS = 0.99
WORTHWHILE_SPEEDUP = 1.1
log = logging.getLogger("tars")


def check_precision(scorer: Scorer, run: PlannedRun) -> None:
    """Warn if a coarse dtype changes many of a sample's labels, or gains no speed on this CPU."""
    if scorer.dtype not in ("int8", "bfloat16") or not scorer.model.kind.uses_threads or scorer.device == "cuda":
        return
    if Runtime.choose(scorer.device).device != "cpu":
        return

    sample = sample_of(run)[0][:MOST_TEXTS]

    def measure(folder: Path) -> None:
        log.info("Checking --dtype %s against float32 on a sample.", scorer.dtype)
        (folder / "check.json").write_text(json.dumps(_compare(scorer, sample)))

    # The key has the sample's size, so that a trial on a few rows does not stand for the corpus.
    key = fingerprint_json([run.plan.manifest.fingerprint, scorer.dtype, len(sample), platform.node()])
    try:
        folder = cached_folder(f"check-{key}", measure)
    except TarsError:
        raise
    except Exception as error:  # the run itself will find the document at fault
        log.warning("--dtype %s could not be checked against float32: %s", scorer.dtype, first_line(error))
        return
    texts, changed, speedup = json.loads((folder / "check.json").read_text())
    if changed > (1 - SAME_DECISIONS) * texts:
        log.warning(
            "--dtype %s gave %s of %s sampled documents other labels than float32 does. "
            "Check with `tars evaluate` that it is accurate enough, or score again without it, with --overwrite.",
            scorer.dtype,
            changed,
            texts,
        )
    # A cluster's CPUs may not be this one.
    if texts and speedup < WORTHWHILE_SPEEDUP and not has_cluster():
        log.warning(
            "This CPU gains nothing from --dtype %s: %.1f× float32's speed. Leave it out.", scorer.dtype, speedup
        )


def _compare(scorer: Scorer, texts: pa.Array) -> tuple[int, int, float]:
    """Return how many texts there was time for, how many of them changed labels, and the speed against float32."""
    taggers = [replace(scorer, dtype="float32").load("cpu"), scorer.load("cpu")]
    for tagger in taggers:
        tagger.classifier.warm_up()
    seconds = [1e-9, 1e-9]
    done = 0
    changed = 0
    while done < len(texts) and sum(seconds) < MOST_SECONDS:
        piece = texts.slice(done, max(1, done // 2))
        labels = []
        for number, tagger in enumerate(taggers):
            began = time.perf_counter()
            labels.append([set(row) for chunk in tagger.tag(piece) for row in chunk.results["labels"].to_pylist()])
            seconds[number] += time.perf_counter() - began
        changed += sum(exact != coarse for exact, coarse in zip(*labels, strict=True))
        done += len(piece)
    return done, changed, seconds[0] / seconds[1]
