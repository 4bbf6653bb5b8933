"""The planner, as a table of cases and over random histories."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.output.manifest import ModelRecord, ScoringRecipe, encode_schema
from pipeline.output.parts import Footer
from pipeline.output.units import Unit
from pipeline.planning.division import split_units
from pipeline.planning.matching import FileFacts, PlanSettings
from pipeline.planning.plan import make_plan
from tars_model import InputError
from tars_model.tables.base import BadFile


def recipe_of(model="first", id_column="id"):
    return ScoringRecipe(
        model=ModelRecord(name=model, kind="pair", fingerprint=model),
        shortlist_model=None,
        catalog=[{"id": "a"}],
        catalog_fingerprint="catalog",
        settings={"id_column": id_column, "text_column": ["text"], "keep": [], "layout": "documents"},
        settings_fingerprint=str(id_column),
        carried_schema=encode_schema(pa.schema([("id", pa.string())])),
    )


def file(name, content, rows=10, modified_ns=1, **facts):
    return FileFacts(name=name, content=content, rows=rows, size=100 + rows, modified_ns=modified_ns, **facts)


class Output:
    """An output folder in memory, which carries out a plan in the order in which a real run does."""

    def __init__(self):
        self.manifest = None
        self.parts = {}

    def plan(self, files, recipe, **options):
        return make_plan(files, self.manifest, self.parts, recipe, PlanSettings(**options))

    def run(self, files, recipe, stop_after=None, unit_rows=5, **options):
        plan = self.plan(files, recipe, **options)
        self.parts = {unit: footer for unit, footer in self.parts.items() if unit not in plan.discarded}
        self.manifest = plan.manifest
        units = [*plan.outdated, *split_units(plan.gaps, dict.fromkeys(plan.wanted, unit_rows), 1)]
        # Workers finish in any order.
        for unit in [*units[::2], *units[1::2]][:stop_after]:
            record = plan.records[unit.file]
            self.parts[unit] = Footer(recipe=recipe.fingerprint, content=record.fingerprint, input=record.name)
        if stop_after is None:
            self.manifest = plan.manifest.model_copy(update={"running": False})
        return plan

    def rows(self):
        return Counter(
            (footer.content, row, footer.recipe)
            for unit, footer in self.parts.items()
            for row in range(unit.start, unit.stop)
        )


def rows_by_file(units):
    return dict(Counter(unit.file for unit in units for _ in range(unit.rows)))


A = file("a", "A")
B = file("b", "B")
FIRST = recipe_of()
SECOND = recipe_of("second")


@pytest.fixture
def output():
    """With the files a and b scored, as numbers 0 and 1."""
    output = Output()
    output.run([A, B], FIRST)
    return output


@pytest.mark.parametrize(
    ("files", "recipe", "options", "expected"),
    [
        pytest.param([A, B], FIRST, {}, {}, id="nothing has changed"),
        pytest.param([replace(A, content="", rows=None), B], FIRST, {}, {}, id="a known file is not opened"),
        pytest.param([replace(A, modified_ns=2), B], FIRST, {}, {}, id="touched"),
        pytest.param([A, file("c", "B")], FIRST, {}, {}, id="renamed"),
        pytest.param([file("a", "B", 10, 2), file("b", "A", 10, 2)], FIRST, {}, {}, id="names swapped"),
        pytest.param([A, B, file("c", "C", 3)], FIRST, {}, {"gaps": {2: 3}}, id="added"),
        pytest.param([A, B, file("c", "A")], FIRST, {}, {"gaps": {2: 10}}, id="copied"),
        pytest.param([A, file("b", "C", 4)], FIRST, {}, {"gaps": {1: 4}, "discarded": {1: 10}}, id="changed"),
        pytest.param([A, replace(B, rows=7)], FIRST, {}, {"gaps": {1: 7}, "discarded": {1: 10}}, id="counted anew"),
        pytest.param([A], FIRST, {}, {}, id="gone"),
        pytest.param([A], FIRST, {"prune": True}, {"discarded": {1: 10}}, id="pruned"),
        pytest.param([A, file("c", "C")], FIRST, {"keep_missing": True}, {"gaps": {2: 10}}, id="gone and kept"),
        pytest.param([A, file("b", "", 0, 2, problem=BadFile("b"))], FIRST, {"prune": True}, {}, id="damaged"),
        pytest.param([A, B, file("c", "C")], FIRST, {"limit": 24}, {"gaps": {2: 4}}, id="a limit"),
        pytest.param([A, B], SECOND, {"rescore": True}, {"outdated": {0: 10, 1: 10}}, id="another model"),
        pytest.param(
            [A],
            SECOND,
            {"rescore": True, "keep_missing": True},
            {"outdated": {0: 10}, "stranded": {1: 10}},
            id="another model, and a file gone",
        ),
    ],
)
def test_the_plan_for_a_second_night(output, files, recipe, options, expected):
    plan = output.plan(files, recipe, **options)
    found = {name: rows_by_file(getattr(plan, name)) for name in ("gaps", "outdated", "discarded", "stranded")}
    assert {name: rows for name, rows in found.items() if rows} == expected
    assert plan.is_done == (not expected)


@pytest.mark.parametrize(
    ("files", "recipe", "options", "message"),
    [
        ([A, B], SECOND, {}, "the model was first .* --on-change rescore"),
        ([file("c", "C", 20)], FIRST, {}, "After a compaction"),
        ([A], SECOND, {"rescore": True}, "cannot be brought up to date: 'b'"),
        ([A, B], FIRST, {"limit": 15}, "beyond --limit 15"),
        ([A, B, file("c", "C", problem=InputError("no such column"))], FIRST, {}, "no such column"),
    ],
)
def test_what_is_refused(output, files, recipe, options, message):
    with pytest.raises(InputError, match=message):
        output.plan(files, recipe, **options)


@pytest.mark.parametrize(("unit", "message"), [(Unit(0, 0, 10), "has rows twice"), (Unit(5, 0, 1), "does not list")])
def test_a_part_from_elsewhere_is_refused(output, unit, message):
    output.parts[unit] = next(iter(output.parts.values()))
    with pytest.raises(InputError, match=message):
        output.plan([A, B], FIRST)


def test_a_damaged_part_is_scored_again(output):
    unit = max(output.parts)
    output.parts[unit] = None
    plan = output.plan([A, B], FIRST)
    assert plan.gaps == plan.discarded == [unit]


def test_a_renamed_file_is_scored_again_where_its_name_is_in_its_ids():
    output = Output()
    output.run([A, B], recipe_of(id_column=None))
    assert rows_by_file(output.plan([A, file("c", "B")], recipe_of(id_column=None)).outdated) == {1: 10}


NAMES = st.sampled_from("abcd")
EVENTS = st.one_of(
    st.tuples(st.just("write"), NAMES, st.integers(0, 12)),
    st.tuples(st.sampled_from(["remove", "touch", "rename", "copy"]), NAMES, NAMES),
    st.tuples(st.just("damage a part"), st.integers(0, 20), st.none()),
    st.tuples(st.just("run"), st.sampled_from([FIRST, SECOND]), st.none() | st.integers(0, 6)),
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(EVENTS, min_size=8, max_size=30))
def test_any_history_ends_with_each_row_once_and_nothing_left_to_do(history):
    output = Output()
    files = {}
    options = {"rescore": True, "prune": True}
    for time, (event, subject, detail) in enumerate(history):
        if event == "write":
            files[subject] = file(subject, f"content {time}", detail, time)
        elif event == "run":
            output.run(list(files.values()), subject, stop_after=detail, **options)
        elif event == "damage a part" and output.parts:
            output.parts[sorted(output.parts)[subject % len(output.parts)]] = None
        elif subject in files:
            old = files[subject] if event == "copy" else files.pop(subject)
            name = subject if event == "touch" else detail
            if event != "remove":
                files[name] = replace(old, name=name, modified_ns=time)

    present = list(files.values())
    output.run(present, FIRST, **options)
    assert output.rows() == Counter(
        (each.content, row, FIRST.fingerprint) for each in present for row in range(each.rows)
    )
    again = output.plan(present, FIRST)
    assert again.work == []
    assert again.discarded == []


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 4)), min_size=1, max_size=8))
def test_a_corpus_that_only_grows_has_no_row_scored_twice_however_often_it_stops(nights):
    output = Output()
    files = []
    scored = 0
    for night, (rows, stop_after) in enumerate([*nights, (1, None)]):
        files.append(file(f"night-{night}", f"content {night}", rows))
        parts_before = dict(output.parts)
        output.run(files, FIRST, stop_after)
        scored += sum(unit.rows for unit, footer in output.parts.items() if parts_before.get(unit) is not footer)
    assert scored == output.rows().total() == sum(each.rows for each in files)
