"""Records the files that the first release stores.

Copy this folder into a checkout of that release, run `python -m tests.release.freeze_first` there, and bring back
`first.tar.xz`. Never run it on later code: the tests would then compare that code with itself.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.services import kill_tree, wait_for
from tests.flair_files import Original, save
from tests.release import commands
from tests.tiny import LABELS, tiny_model, toy_rows, write_parquet

HERE = Path(__file__).parent
ORIGIN = Path(commands.ORIGIN)
TEXTS = [*toy_rows(9, seed=7)["text"], "goal " * 99, ""]
TARS = [sys.executable, "-m", "pipeline"]


def tars(*arguments):
    return subprocess.run([*TARS, *arguments], stdout=subprocess.PIPE, text=True).stdout


def write_inputs():
    encoder = tiny_model(ORIGIN / "encoder", "bert", classes=None, initializer_range=0.1)
    save(Original(encoder).current(), ORIGIN / "flair.pt")
    Path("labels.csv").write_text("id,name,Owner\n" + "".join(f"{id_},about {id_},team {id_}\n" for id_ in LABELS))
    pd.DataFrame(toy_rows(60, seed=1)).to_csv("train.csv", index=False)
    pd.DataFrame(toy_rows(30, seed=2)).to_csv("test.csv", index=False)
    corpus = pd.DataFrame(toy_rows(96))
    corpus.loc[5, "text"] = ""
    for number in range(22):
        write_parquet(ORIGIN / f"corpus/{number:02}.parquet", corpus[4 * number : 4 * number + 4].to_dict("list"))
    corpus[88:92].to_csv("corpus/22.csv", index=False)
    corpus[92:].to_json("corpus/23.jsonl", orient="records", lines=True)


def kill_a_run():
    driver = psutil.Popen([*TARS, *commands.FIRST_UNFINISHED.split()])
    wait_for(lambda: len(list(ORIGIN.glob("unfinished/part-*"))) > 2)
    kill_tree(driver)
    assert len(list(ORIGIN.glob("unfinished/part-*"))) < 24, "the run was too fast to be killed"


def stored_scores():
    def predict(model, labels="labels.csv"):
        return json.loads(tars("predict", *TEXTS, "--labels", labels, "--model", model, "--json"))["predictions"]

    scores = {model: predict(model) for model in ("pair", "dual", "static", "flair")}
    return scores | {"calibrated": predict("dual", "calibrated.csv")}


def anonymous(entry):
    left_out = entry.name.startswith(("./home/cache", "./home/locks", "./home/checkpoints")) or ".pyc" in entry.name
    return None if left_out else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    shutil.rmtree(ORIGIN, ignore_errors=True)
    ORIGIN.mkdir()
    os.environ.update(TARS_HOME=str(ORIGIN / "home"), PYTHONPATH=str(HERE.parents[1]))
    os.chdir(ORIGIN)
    write_inputs()
    results = {name: json.loads(tars(*line.split(), "--json")) for name, line in commands.FIRST.items()}
    assert [name for name, result in results.items() if "error" in result] == ["an error"]
    kill_a_run()
    Path("expected.json").write_text(json.dumps({"results": results, "predictions": stored_scores()}))
    with tarfile.open(HERE / "first.tar.xz", "w:xz") as archive:
        archive.add(".", filter=anonymous)


if __name__ == "__main__":
    main()
