"""Records the second release: the files that it stores, and the names that its manual shows.

Copy this folder into a checkout of that release, run `python -m tests.release.freeze_second` there, and bring back
`second.tar.xz` and `interface.json`. Never run it on later code: the tests would then compare that code with itself.
"""

import json
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import huggingface_hub.constants
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

from benchmarks.services import CHECKOUT, kill_tree, printed_by_tars, tars_in_process, wait_for
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tests.release import commands, interface
from tests.release.freeze_first import ORIGIN, TARS, TEXTS, anonymous
from tests.tiny import LABELS, TOPICS, tiny_model, toy_rows, write_parquet

HERE = Path(__file__).parent
# This release reads each of them as it stands, and an output that it began must go on doing so.
AWKWARD_TEXTS = [
    "<html><head><style>p {moon: star}</style></head><body><p>soup bread cheese</p></body></html>",
    "goal match\n\nOn Mon, 2 Mar 2026, Shop <shop@example.com> wrote:\n> orbit rocket planet comet moon",
    "Meine Karte wurde zweimal belastet, und ich möchte mein Geld so schnell wie möglich zurück.",
    "",
]


def tars(line):
    code, result = tars_in_process(*line.split())
    assert code == 0, (line, result)
    return result


def write_inputs():
    tiny_model(ORIGIN / "encoder", "bert", classes=None, initializer_range=0.1)
    labels = pd.DataFrame({"id": LABELS, "name": [f"about {id_}" for id_ in LABELS]})
    labels.to_csv("labels.csv", index=False)
    labels.assign(description=[" ".join(words) for words in TOPICS.values()]).to_csv("described.csv", index=False)
    Path("tasks.csv").write_text("id,task\nsport,topic\nfood,topic\nspace,topic\nnew,age\ntoday,age\n")
    Path("tree.yaml").write_text("today: [sport, food]\nnew: [space]\n")
    for name, rows, seed in [("train.csv", 60, 1), ("test.csv", 30, 2), ("examples.csv", 6, 3)]:
        pd.DataFrame(toy_rows(rows, seed)).to_csv(name, index=False)

    corpus = toy_rows(220)
    corpus["text"][10:14] = corpus["text"][100:104] = AWKWARD_TEXTS
    corpus = pa.table(corpus)
    for number, rows in enumerate([corpus[:30], corpus[30:60]]):
        write_parquet(ORIGIN / f"corpus/{number}.parquet", rows)
        write_deltalake("table", rows, mode="append")
    pq.write_table(corpus[60:], "later.parquet")


def fill_the_hub_cache():
    commit = "0" * 40
    for name, folder in [(DEFAULT_PAIR_MODEL, "pair"), (DEFAULT_DUAL_MODEL, "dual")]:
        repository = Path("hub", f"models--{name.replace('/', '--')}")
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)


def stop_a_run_while_it_learns():
    driver = psutil.Popen([*TARS, *commands.SECOND_STOPPED.split()])
    wait_for(lambda: list(ORIGIN.glob("stopped/_learning/teacher-scores/*/scores/_SUCCESS")), 600, pause=0.005)
    kill_tree(driver)
    assert not list(ORIGIN.glob("stopped/_models/*/tars.json")), "the run was too fast to be killed"


def stored_scores():
    def predict(model, *labels):
        return tars_in_process("predict", *TEXTS, "--model", model, "--labels", *labels)[1]["predictions"]

    scores = {model: predict(model, "labels.csv") for model in commands.SECOND_MODELS}
    scores["calibrated.csv"] = predict("dual", "calibrated.csv")
    scores["calibrated.yaml"] = predict("dual", "calibrated.yaml", "--tree")
    return scores


def record_the_next_night(expected):
    """Keep what each output exports now, and what it holds once the corpus has grown."""
    expected.mkdir()
    for name in commands.SECOND_OUTPUTS:
        tars(f"export {name} --output {expected}/{name}-export.parquet")
    commands.add_the_next_night()
    results = {name: tars(line) for name, line in commands.SECOND_OUTPUTS.items()}
    for name in commands.SECOND_OUTPUTS:
        pq.write_table(pq.read_table(name).replace_schema_metadata(), expected / f"{name}-grown.parquet")
    return {name: {key: result[key] for key in ("scored", "pairs")} for name, result in results.items()}


def write_interface():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    manual = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")
    shown_flags = {"--help", *re.findall(r"--[a-z][\w-]*", manual)}
    overview = printed_by_tars("--help")[1]
    names = {"tars": interface.flags(overview) & shown_flags}
    for name in sorted(interface.commands(overview)):
        names[f"tars {name}"] = interface.flags(printed_by_tars(name, "--help")[1]) & shown_flags
    names["words"] = set(re.findall(r"`([a-z][a-z0-9_]*)`", manual))
    lines = [f" {json.dumps(group)}: {json.dumps(sorted(members))}" for group, members in names.items()]
    (HERE / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    hub_settings = {"HF_HUB_CACHE": str(ORIGIN / "hub"), "HF_HUB_OFFLINE": "1"}
    os.environ.update(hub_settings, TARS_HOME=str(ORIGIN / "home"), PYTHONPATH=str(CHECKOUT))
    vars(huggingface_hub.constants).update(hub_settings)  # it has read the environment already
    shutil.rmtree(ORIGIN, ignore_errors=True)
    ORIGIN.mkdir()
    os.chdir(ORIGIN)
    write_inputs()
    results = {name: tars(line) for name, line in commands.SECOND_MODELS.items()}
    fill_the_hub_cache()
    results |= {name: tars(line) for name, line in (commands.SECOND_OUTPUTS | commands.SECOND_FILES).items()}
    tars(commands.SECOND_PROMOTION)
    stop_a_run_while_it_learns()
    expected = {"results": results, "predictions": stored_scores()}
    with tempfile.TemporaryDirectory() as scratch:
        stored = shutil.copytree(ORIGIN, Path(scratch, "stored"))
        expected["next night"] = record_the_next_night(stored / "expected")
        (stored / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(HERE / "second.tar.xz", "w:xz") as archive:
            archive.add(stored, ".", filter=anonymous)
    write_interface()


if __name__ == "__main__":
    main()
