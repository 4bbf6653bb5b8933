"""Random histories of commands and of changes to a corpus, among files that are the user's."""

import random
from contextlib import suppress
from itertools import count

import pandas as pd
import pyarrow.parquet as pq
import pytest

import pipeline
from tars_model import InputError
from tests.tiny import LABELS, TOPICS

STEPS = 30
OUTPUTS = ["out", "corpus/tags"]
# Names that look like those that tars uses in an output.
FOREIGN_IN_OUTPUT = [
    "_models/my-bert/weights.bin",
    "_models/0123456789abcdef/weights.bin",
    "_models/notes.txt",
    "_learning/notes.txt",
    "_replaced/old.part",
    "_staging-mine/draft.partial",
    "_lock-notes",
    "_manifest.json.partial",
    "_SUCCESS.partial",
    "readme.md",
]
EXPORTS = [f"{folder}/all.{suffix}" for folder in ("corpus", "results") for suffix in ("csv", "xlsx", "parquet")]
REVIEWS = ["corpus/review.csv", "corpus/review.xlsx", "results/review.csv"]
PAGES = ["corpus/page.html", "results/page.html"]
FOREIGN_RESULTS = ["results/mine.csv", "results/mine.xlsx", "results/mine.html"]
FOREIGN = [
    *(f"{output}/{name}" for output in OUTPUTS for name in FOREIGN_IN_OUTPUT),
    *(f"{name}.partial" for name in [*EXPORTS, *REVIEWS, *PAGES]),
    *FOREIGN_RESULTS,
    "theirs/_manifest.json",
    "corpus/README.txt",
]


class History:
    """Makes random steps, and knows which rows each output and which bytes each of the user's files must have."""

    def __init__(self, root, model, encoder, seed):
        self.root = root
        self.model = model
        self.encoder = encoder
        self.random = random.Random(seed)
        self.numbers = count()
        self.users_files = {}
        # For the corpus and for each output: by file name, each row's text by id.
        self.corpus = {}
        self.outputs = {}
        for name in FOREIGN:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"mine: {name}")
            self.users_files[name] = (root / name).read_bytes()
        self.add_file()

    def add_file(self):
        folder = self.random.choice(["corpus", "corpus/more"])
        self.write(f"{folder}/{next(self.numbers)}.{self.random.choice(['csv', 'parquet', 'jsonl'])}")

    def change_file(self):
        self.write(self.random.choice(list(self.corpus)))

    def remove_file(self):
        if len(self.corpus) > 1:
            name = self.random.choice(list(self.corpus))
            (self.root / name).unlink()
            del self.corpus[name], self.users_files[name]

    def write(self, name):
        labels = self.random.choices(LABELS, k=self.random.randint(1, 9))
        texts = {f"row-{next(self.numbers)}": " ".join(self.random.choices(TOPICS[label], k=5)) for label in labels}
        frame = pd.DataFrame(texts.items(), columns=["id", "text"])
        file = self.root / name
        file.parent.mkdir(exist_ok=True)
        if file.suffix == ".csv":
            frame.to_csv(file, index=False)
        elif file.suffix == ".jsonl":
            frame.to_json(file, orient="records", lines=True)
        else:
            frame.to_parquet(file)
        self.corpus[name] = texts
        self.users_files[name] = file.read_bytes()

    def run_score(self, output, **flags):
        usual = {"labels": LABELS, "model": self.model, "keep": "text", "track": False, "runner": "local"}
        pipeline.score(self.root / "corpus", output=self.root / output, **usual | flags)
        kept = {} if flags.get("prune") or flags.get("overwrite") else self.outputs.get(output, {})
        self.outputs[output] = kept | self.corpus

    def score(self):
        choices = [{"prune": True}, {"prune": True}, {"keep_missing": True}, {"overwrite": True}, {}]
        changes = [{}, {"layout": "wide"}, {"labels": [*LABELS, "today"]}]
        flags = self.random.choice(choices) | self.random.choice(changes)
        output = self.random.choice(OUTPUTS)
        try:
            self.run_score(output, on_change="rescore", **flags)
        except InputError:
            is_file_gone = self.outputs[output].keys() - self.corpus.keys()
            if not is_file_gone or "prune" in flags or "overwrite" in flags:
                raise

    def adapt(self):
        """Learn into an output. Each catalog has a model of its own, so the earlier one is cleared away."""
        while sum(map(len, self.corpus.values())) < 30:
            self.add_file()
        output = self.random.choice(OUTPUTS)
        labels = {label: f"{label} {self.random.choice(TOPICS[label])}" for label in LABELS}
        self.run_score(output, labels=labels, adapt=True, encoder=self.encoder, prune=True, on_change="rescore")

    def export(self):
        output = self.random.choice(list(self.outputs))
        file = self.root / self.random.choice(EXPORTS)
        pipeline.export(self.root / output, file, overwrite=True)
        read = {".csv": pd.read_csv, ".xlsx": pd.read_excel, ".parquet": pd.read_parquet}[file.suffix]
        assert sorted(read(file)[["id", "text"]].itertuples(index=False)) == self.rows_of(output)

    def report(self):
        output = self.random.choice(list(self.outputs))
        result = pipeline.report(self.root / output, self.root / self.random.choice(PAGES))
        assert result.documents == len(self.rows_of(output))

    def review(self):
        output = self.random.choice(list(self.outputs))
        if any(self.corpus.get(name) == rows for name, rows in self.outputs[output].items()):
            pipeline.report(self.root / output, review=self.root / self.random.choice(REVIEWS), overwrite=True)

    def slip(self):
        """Aim a command at a file of the user's."""
        output = self.root / self.random.choice(list(self.outputs))
        file = self.root / self.random.choice([*FOREIGN_RESULTS, *self.corpus])
        for command in (
            lambda: pipeline.export(output, file, overwrite=True),
            lambda: pipeline.report(output, file),
            lambda: pipeline.report(output, review=file, overwrite=True),
            lambda: self.run_score("theirs", overwrite=True),
        ):
            with suppress(InputError):
                command()

    def rows_of(self, output):
        return sorted(row for rows in self.outputs[output].values() for row in rows.items())

    def check(self):
        assert {name: (self.root / name).read_bytes() for name in self.users_files} == self.users_files
        for output in self.outputs:
            stored = pq.read_table(list((self.root / output).glob("part-*")), columns=["id", "text"])
            assert sorted(zip(*stored.to_pydict().values(), strict=True)) == self.rows_of(output)
            assert (self.root / output / "_SUCCESS").exists()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_any_history_leaves_the_users_files_untouched_and_each_row_once(tmp_path, word_model, dual_model, seed):
    history = History(tmp_path, word_model, dual_model, seed)
    history.score()
    changes = [history.add_file, history.add_file, history.change_file, history.remove_file]
    commands = [*[history.score] * 5, history.export, history.export, history.report, history.review, history.slip]
    steps = [*history.random.choices([*changes, *commands], k=STEPS), *[history.adapt] * 3]
    history.random.shuffle(steps)
    for step in steps:
        step()
        history.check()
    for output in OUTPUTS:
        history.run_score(output, prune=True, on_change="rescore")
    history.check()
