import pandas as pd
import pytest

from tars_model import Catalog, InputError, Label
from tests.tiny import write_parquet

AWKWARD = ["e-commerce", "O", "NA", "007", "credit_card", "no", "null", "1.10"]
EXPECTED = Catalog([Label("007", "café menu", 0.25), Label("NA")])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "id\n" + "\n".join(AWKWARD)),
        ("labels.txt", "\n".join(AWKWARD)),
        ("labels.yaml", "".join(f"- {id_}\n" for id_ in AWKWARD)),
        ("labels.yml", "labels:\n" + "".join(f"  - id: {id_}\n" for id_ in AWKWARD)),
        ("keyed.yaml", "".join(f"{id_}:\n" for id_ in AWKWARD)),
        ("labels.json", '["e-commerce", "O", "NA", "007", "credit_card", "no", "null", 1.10]'),
    ],
)
def test_ids_come_back_as_written(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert Catalog.load(tmp_path / name).ids == AWKWARD


def test_lists_mappings_and_parquet_give_the_same_catalog(tmp_path):
    file = write_parquet(tmp_path / "labels.parquet", {"id": AWKWARD})
    assert Catalog.load(file) == Catalog.load(", ".join(AWKWARD)) == Catalog.load(dict.fromkeys(AWKWARD))
    assert Catalog.load(file).labels[4].name == "credit card"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,name,threshold\n007,café menu,0.25\nNA,,\n", "utf-8-sig"),
        ("id\tname\tthreshold\r\n007\tcafé menu\t0.25\r\nNA\r\n", "utf-16"),
        ("```csv\nid,name,threshold\n007,café menu,0.25\nNA\n```\n", "utf-8"),
        ("sep=;\nID;Name;Threshold\n007;café menu;0,25\nNA;;\n;;\n", "cp1252"),
        ('Our labels\n\n id , name ,threshold,\n 007 , "café menu",25%,\n\nNA,,,\n', "utf-8"),
        ("threshold,notes,name,id\r0.25,x,cafe\u0301\u00a0menu,007\r,,,NA", "utf-8"),
    ],
)
def test_a_csv_as_people_save_it_is_the_same_catalog(tmp_path, text, encoding):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    assert Catalog.load(tmp_path / "labels.csv") == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,name\n", "no labels"),
        ("a.csv", "", "no labels"),
        ("a.csv", "id\nx\ny\nx\n", "duplicate id: 'x' at line 2 and line 4"),
        ("a.csv", "sport\nfood\n", "no header with the column 'id'"),
        ("a.csv", "id,name\nx,bread, butter\n", "line 2: more values"),
        ("a.csv", 'id,name\nx,"open\ny,z\n', "line 2: a quote is opened"),
        ("a.csv", "id,name\n,nameless\n", "line 2: a label has no id"),
        ("a.csv", "id,threshold\nx,70\n", "line 2: .* from 0 to 1"),
        ("a.csv", "id,threshold\nx,high\n", "'high' is not a number"),
        ("a.yaml", "x: one\nx: two\n", "duplicate id"),
        ("a.yaml", "x: [", "not valid YAML"),
        ("a.json", '{"x": "one", "x": "two"}', "duplicate id"),
        ("a.json", '{"group": ["x", "y"]}', "list or a mapping"),
        ("a.json", r'{"x": "half \ud83d"}', "has a broken character"),
        ("a.parquet", "id\nx", "not a readable Parquet"),
        ("a.xlsx", "PK", "not a readable Excel"),
        ("a.ods", "PK", "Save it as one of those"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message) as error:
        Catalog.load(tmp_path / name)
    assert name in str(error.value)


@pytest.mark.parametrize("value", ["labels.csv", "config/labels", "s3://bucket/labels", "~/my labels.YAML", "a,b.txt"])
def test_a_missing_file_is_never_taken_for_a_label(value):
    with pytest.raises(InputError, match="does not exist"):
        Catalog.load(value)


def test_labels_may_hold_slashes():
    assert Catalog.load("World,Sci/Tech").ids == ["World", "Sci/Tech"]
    assert Catalog.load("Sci/Tech,").ids == ["Sci/Tech"]


def test_other_braces_in_a_template_or_a_name_are_text():
    assert Catalog(["{x}"]).wordings("{0} about {}") == ["{0} about {x}"]
    with pytest.raises(InputError, match=r"has no \{\}"):
        Catalog(["x"]).wordings("about {label}")


def test_the_fingerprint_ignores_order_but_not_wording():
    assert Catalog(["a", "b"]).fingerprint == Catalog(["b", "a"]).fingerprint
    assert Catalog(["a", "b"]).fingerprint != Catalog(["a", Label("b", "bee")]).fingerprint


def test_a_stray_byte_in_a_utf8_file_is_named_and_does_not_garble_the_rest(tmp_path):
    (tmp_path / "labels.txt").write_bytes("café\nthé\n".encode() + "crème\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"labels\.txt, line 3: not UTF-8"):
        Catalog.load(tmp_path / "labels.txt")


@pytest.mark.parametrize(
    "text",
    [
        "billing,payments\ndelivery,shipping\nname,change of name\naccount,logging in\n",
        "billing,payments\nname,change of name\naccount,logging in\n",
        "sport\nfood\nspace\nlabel\ntravel\n",
    ],
)
def test_a_value_is_not_taken_for_the_header(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="Add a header row"):
        Catalog.load(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "text", "warning"),
    [
        ("a.yaml", "a: {nmae: billing, treshold: 0.9}", "'nmae' (for 'name'?), 'treshold' (for 'threshold'?)"),
        ("a.csv", "id,name,treshold\na,billing,0.9", "'treshold' (for 'threshold'?)"),
        ("a.csv", "id,description\na,payments\n", "a plain run reads each id, such as 'a', and not its description"),
    ],
)
def test_what_was_meant_for_the_model_and_does_not_reach_it_is_named(tmp_path, caplog, name, text, warning):
    (tmp_path / name).write_text(text)
    assert Catalog.load(tmp_path / name).ids == ["a"]
    assert warning in caplog.text


@pytest.mark.parametrize("text", ["support: {billing: payments, delivery: shipping}", "support: [billing, delivery]"])
def test_a_tree_is_not_read_as_its_top_level(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=r"is a tree: 'support' .* --tree"):
        Catalog.load(tmp_path / "a.yaml")


def test_comments_are_skipped_and_hashtags_are_labels(tmp_path):
    (tmp_path / "a.txt").write_text("# Taxonomy version: 2021-09-21\n#travel\nC# basics\n")
    assert Catalog.load(tmp_path / "a.txt").ids == ["#travel", "C# basics"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,name,Description,Examples\na,A,About a.,"one, two\r\n\r\n three"\nb,,,\n'),
        ("a.yaml", "a:\n  name: A\n  description: |\n    About\n    a.\n  examples: ['one, two', three]\nb:\n"),
        ("a.json", '[{"id": "a", "name": "A", "description": "About a.", "examples": ["one, two", "three"]}, "b"]'),
    ],
)
def test_descriptions_and_examples_are_read_and_change_no_fingerprint(tmp_path, caplog, name, text):
    (tmp_path / name).write_text(text, newline="")
    catalog = Catalog.load(tmp_path / name)
    assert [(label.description, label.examples) for label in catalog] == [("About a.", ("one, two", "three")), ("", ())]
    assert catalog.fingerprint == Catalog.load({"a": "A", "b": None}).fingerprint
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,Former IDs\nbaggage,luggage; 007\nseat,\n"),
        ("a.csv", 'id,former_ids\nbaggage,"luggage\r\n007"\nseat,\n'),
        ("a.csv", "id,former_ids\nbaggage,\"['luggage', '007']\"\nseat,[]\n"),
        ("a.yaml", "baggage: {former_ids: [luggage, 007]}\nseat:\n"),
        ("a.json", '[{"id": "baggage", "former_ids": "luggage, 007"}, "seat"]'),
    ],
)
def test_former_ids_are_read_and_change_no_fingerprint(tmp_path, caplog, name, text):
    (tmp_path / name).write_text(text, newline="")
    catalog = Catalog.load(tmp_path / name)
    assert catalog.renamed == {"luggage": "baggage", "007": "baggage"}
    assert catalog.fingerprint == Catalog(["baggage", "seat"]).fingerprint
    assert not caplog.text


def test_a_label_in_a_tree_may_have_former_ids():
    catalog = Catalog.load({"travel": {"baggage": {"former_ids": ["luggage"]}, "seat": None}}, tree=True)
    assert catalog.ids == ["travel", "baggage", "seat"]
    assert catalog.renamed == {"luggage": "baggage"}


@pytest.mark.parametrize(
    "text",
    [
        '{"id": ["007", "NA"], "name": ["café menu", null], "threshold": [0.25, null]}',
        pd.DataFrame(EXPECTED.records()).to_json(),
        pd.DataFrame(EXPECTED.records()).set_index("id").to_json(),
    ],
)
def test_a_catalog_that_was_saved_by_columns_is_read_by_rows(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert Catalog.load(tmp_path / "a.json") == EXPECTED


def test_a_tree_may_be_saved_by_columns(tmp_path):
    pd.DataFrame({"id": ["a", "b"], "parent": [None, "a"]}).to_json(tmp_path / "a.json")
    assert [label.parent for label in Catalog.load(tmp_path / "a.json", tree=True)] == [None, "a"]


@pytest.mark.parametrize(
    ("text", "tree", "ids"),
    [
        ("id: {name: identity}\nname: {name: a new name}", False, ["id", "name"]),
        ("name: [first, last]\nplace: [town, road]", True, ["name", "first", "last", "place", "town", "road"]),
    ],
)
def test_labels_that_are_called_like_columns_stay_labels(tmp_path, text, tree, ids):
    (tmp_path / "a.yaml").write_text(text)
    assert Catalog.load(tmp_path / "a.yaml", tree=tree).ids == ids


@pytest.mark.parametrize("task", ["THÈME", "the\u0300me", "thème.", "\uff54hème"])
def test_a_second_spelling_of_a_task_is_refused(task):
    with pytest.raises(InputError, match="Spell them alike"):
        Catalog([Label("a", task="thème"), Label("b", task=task)]).check_tasks()


def test_an_empty_file_is_called_empty_even_as_a_tree(tmp_path):
    (tmp_path / "a.csv").write_text("id,parent\n")
    with pytest.raises(InputError, match="is empty"):
        Catalog.load(tmp_path / "a.csv", tree=True)
