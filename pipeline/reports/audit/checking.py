"""Judge an output by an audit sheet that a person has checked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import kolmogi

from pipeline.inputs.audit_cells import CONFIRMED
from pipeline.messages import counted
from pipeline.models.model import Model
from pipeline.output.manifest import MODELS_FOLDER
from pipeline.reports.audit.estimates import CheckedRows, Estimates, TaskEstimates, estimate
from pipeline.reports.audit.keys import Draw
from pipeline.reports.audit.matching import find_documents
from pipeline.reports.audit.sheet import DRAW_ONE, CheckedRow, read_checked
from pipeline.reports.shares import Indicators, is_scored
from pipeline.reports.stored import DocumentKey, StoredOutput
from pipeline.storage.path import StoragePath, is_uri
from tars_model.checkpoints.trained_texts import hash_text, read_trained_texts
from tars_model.errors import InputError, TarsError

# The checked rows count as no fair part of the sheet if chance would make them so uneven less often than this.
UNEVEN = 0.001
FEWEST_ALL_WRONG = 10


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What an audit's estimates rest on, and the figures of each task. A catalog without tasks has the task ""."""

    file: str
    # The scored documents that it was drawn from.
    documents: int
    drawn: int
    checked: int
    # How many more checked rows would halve the intervals.
    more_rows: int
    tasks: dict[str, TaskEstimates]


class CheckedAudit(NamedTuple):
    """An audit's results, with its warnings and the true ids of its documents."""

    estimates: Estimates
    audit: Audit
    notices: list[str]
    answers: dict[DocumentKey, list[str]]


def check_audit(output: StoredOutput, path: StoragePath, inputs: Sequence[Any]) -> CheckedAudit:
    """Estimate from a sheet's checked rows how right the output's present tags are."""
    catalog = output.decider.catalog
    checked = read_checked(path, output.decider)
    draw = checked[0].key.draw
    documents = find_documents(output, [row.key for row in checked], inputs)
    if 2 * len(documents) <= len(checked):
        raise InputError(
            f"{path} belongs to another corpus: {output.path} has {len(documents):,} of its "
            f"{counted(len(checked), 'checked row')}. If the corpus has only moved, say where to with --inputs. "
            f"Otherwise it needs an audit of its own. {DRAW_ONE}"
        )
    rows = [row for row in checked if row.key in documents]
    notices = _training_notices(output, path, rows)

    indicators = Indicators(catalog)
    stored = output.stored_rows(documents.values())
    true = indicators.of_lists([[catalog.positions[id_] for id_ in row.true] for row in rows])
    tagged = indicators.of_lists([stored[documents[row.key]].labels for row in rows])
    weights = np.array([1 / row.key.chance for row in rows])
    is_in_place = all(
        row.key in documents and output.position_of(*documents[row.key]) == row.key.position for row in checked
    )
    if bias := _sign_of_bias(checked, (true == tagged).all(1)):
        unchecked = draw.rows - len(checked)
        notices.append(
            f"The checked rows of {path} are no fair part of it: {bias}. So the intervals allow for any answer in the "
            f"other {counted(unchecked, 'row')}. Check those too, and write {CONFIRMED} where a tag is right."
        )
        sample = CheckedRows(true, tagged, weights, None, max(unchecked, draw.scored - weights.sum()))
    else:
        tag_shares = _tag_shares(output, indicators, draw) if is_in_place else None
        sample = CheckedRows(true, tagged, weights * draw.rows / len(checked), tag_shares)

    notices += _change_notices(output, path, draw, gone=len(checked) - len(rows))
    notices += _omission_notices(output, path, sample, indicators)
    estimates, tasks = estimate(sample, indicators, output.decider)
    more_rows = min(3 * len(rows), draw.scored - len(checked))
    audit = Audit(
        file=str(path), documents=draw.scored, drawn=draw.rows, checked=len(rows), more_rows=more_rows, tasks=tasks
    )
    return CheckedAudit(estimates, audit, notices, {documents[row.key]: row.true for row in rows})


def _change_notices(output: StoredOutput, path: StoragePath, draw: Draw, gone: int) -> Iterator[str]:
    """Say how the corpus and the catalog have changed since the draw."""
    if output.documents != draw.documents or gone:
        without = f", without {gone:,} of the checked rows" if gone else ""
        yield (
            f"{path} was drawn from {counted(draw.documents, 'document')}, and {output.path} now has "
            f"{output.documents:,}{without}. The corrected figures say nothing of documents that came later."
        )
    if Draw.of(output, draw.scored, draw.rows).labels != draw.labels:
        yield f"The catalog has other labels than when {path} was drawn. See that its answers still hold."


def _omission_notices(
    output: StoredOutput, path: StoragePath, rows: CheckedRows, indicators: Indicators
) -> Iterator[str]:
    """Warn of answers that leave out a task, since the reader may have meant to correct only another."""
    for task, column in indicators.none_columns.items():
        omitted = int((rows.true[:, column] & ~rows.true[:, -1] & ~rows.tagged[:, column]).sum())
        if omitted and output.decider.task_types[task] != "multi":
            yield (
                f"In {counted(omitted, 'row')} of {path}, the answer has labels but none for the task {task!r}, so "
                f"that tag counts as wrong. To keep the tags of other tasks, write `{CONFIRMED}; LABEL`."
            )


def _tag_shares(output: StoredOutput, indicators: Indicators, draw: Draw) -> np.ndarray | None:
    """Return the tags' shares among the output's first documents, if as many have scores as when they were audited."""
    counts = np.zeros(indicators.width, np.int64)
    scored = 0
    for unit in output.units:
        if (left := draw.documents - output.position_of(unit.file, unit.start)) > 0:
            tags = output.tags(unit)
            counts += indicators.of_tags(tags)[:left].sum(0)
            scored += is_scored(tags)[:left].sum()
    return counts / scored if scored == draw.scored else None


def _sign_of_bias(checked: list[CheckedRow], is_right: np.ndarray) -> str | None:
    """Return why the checked rows seem not to be a random part of a sheet that is unfinished, if they do."""
    drawn = checked[0].key.draw.rows
    if len(checked) == drawn:
        return None
    if len(checked) >= FEWEST_ALL_WRONG and not is_right.any():
        return "none of them has a right tag"
    # Kolmogorov's test, for a sample without replacement.
    ranks = np.sort([row.key.ranks for row in checked], axis=0)
    distances = np.abs((ranks + 0.5) / drawn - (np.arange(len(checked))[:, None] + 0.5) / len(checked)).max(0)
    if distances.max() * np.sqrt(len(checked) * drawn / (drawn - len(checked))) > kolmogi(UNEVEN):
        return f"they lean to some {['labels', 'scores', 'stretch of the corpus'][distances.argmax()]}"
    return None


def _training_notices(output: StoredOutput, path: StoragePath, rows: list[CheckedRow]) -> list[str]:
    """Refuse rows that trained the model, unless they are a few that a draw after the training met by chance."""
    model = output.manifest.model.name
    if (trained := _trained_texts(output)) is None:
        return [f"The model {model} is gone or has changed, so nothing shows whether {path} has rows that trained it."]
    count = sum(not trained.isdisjoint([row.key.text.hex(), hash_text(row.text)]) for row in rows)
    found = f"{count:,} of the {counted(len(rows), 'checked row')} of {path} trained the model {model}"
    draw = rows[0].key.draw
    if count and Draw.of(output, draw.scored, draw.rows).model != draw.model:
        raise InputError(
            f"{found}, so its figures would be too good. Use this sheet with the output that it was drawn from. "
            f"{output.path} needs a new audit. {DRAW_ONE}"
        )
    if 2 * count > len(rows):
        raise InputError(f"{found}, so they cannot show how well it tags. Audit documents that it has not seen.")
    return [f"{found}. The figures hold for this corpus, and new documents may do worse."] if count else []


def _trained_texts(output: StoredOutput) -> set[str] | None:
    """Return the hashes of the texts that trained the output's model, or None if that model cannot be found."""
    record = output.manifest.model
    # A folder's relative name must not be taken for one on the Hub.
    is_folder = not (record.revision or record.version or is_uri(record.name))
    references = [str(Path(record.name).expanduser().absolute()) if is_folder else record.name]
    if record.was_adapted:  # such a model moves with its output
        references.insert(0, str(output.path / MODELS_FOLDER / record.name.rpartition(f"/{MODELS_FOLDER}/")[2]))
    for reference in references:
        with suppress(TarsError):
            checkpoint = Model.as_recorded(record, reference).checkpoint
            if record.overrides or checkpoint.fingerprint == record.fingerprint:
                return read_trained_texts(checkpoint.folder)
    return None
