"""Every way to write a tree gives the same one, and a broken tree is refused with its row."""

import json

import numpy as np
import pandas as pd
import pytest

from tars_model import Catalog, InputError
from tars_model.catalog.writing import encode_catalog

WORDINGS = ["Arts", "Arts: Music", "Arts: Music: Basics", "Sport", "Sport: Basics"]
FORMS = {
    "parents.csv": "ID,Name,Parent\n1,Arts,\n2,Music,1\n3,Basics,2\n4,Sport,\n5,Basics,4\n",
    "pandas.csv": "id,name,parent\n1,Arts,\n2,Music,1.0\n3,Basics,2.0\n4,Sport,\n5,Basics,4.0\n",
    "paths.csv": "id,name,path\n1,Arts,Arts\n2,Music,Arts > Music\n3,Basics,Arts > Music > Basics\n4,,Sport\n"
    "5,,Sport  >  Basics\n",
    "only_paths.csv": "path\nArts\nArts > Music\nArts > Music > Basics\nSport\nSport > Basics\n",
    "paths.txt": "Arts\nArts > Music\nArts > Music > Basics\nSport\nSport > Basics\n",
    "mappings.yaml": "Arts:\n  Music:\n    Basics:\nSport: [Basics]\n",
    "lists.yaml": "- Arts:\n  - Music: [Basics]\n- Sport:\n  - Basics\n",
    "fields.yaml": "a:\n  Name: Arts\n  owner: me\n  Children: {Music: {b: Basics}}\n"
    "s: {label: Sport, children: [Basics]}\n",
    "flat.yaml": "a: Arts\nm: {Name: Music, Parent: a}\nb: {name: Basics, parent: m}\ns: Sport\n"
    "c: {name: Basics, parent: s}\n",
    "children.json": json.dumps(
        [
            {"name": "Arts", "children": [{"id": "m", "name": "Music", "children": ["Basics"]}]},
            {"name": "Sport", "children": [{"name": "Basics"}]},
        ]
    ),
    "paths.jsonl": "\n".join(json.dumps({"path": wording.replace(":", " >")}) for wording in WORDINGS),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_node_is_read_with_its_ancestors(tmp_path, name):
    (tmp_path / name).write_text(FORMS[name])
    catalog = Catalog.load(tmp_path / name, tree=True)
    assert (catalog.wordings("{}"), catalog.tree.leaves.tolist()) == (WORDINGS, [2, 4])
    assert Catalog.from_records(catalog.records()) == catalog


def test_tables_and_mappings_in_memory_are_trees_too():
    frame = pd.DataFrame({"id": [1, 2], "name": ["Arts", "Music"], "parent": [None, 1]})
    for source in (frame, {"Arts": ["Music"]}, [{"id": "Arts"}, {"id": "Music", "parent": "Arts"}]):
        assert Catalog.load(source, tree=True).wordings("{}") == WORDINGS[:2]


def test_a_key_that_is_used_twice_gives_way_to_its_path():
    catalog = Catalog.load({"Arts": ["Music", "Other"], "Sport": ["Other"]}, tree=True)
    assert catalog.ids == ["Arts", "Music", "Arts > Other", "Sport", "Sport > Other"]
    assert catalog.without(["Arts"]).ids == ["Sport", "Sport > Other"]


def test_labels_may_have_the_names_of_fields_and_doubtful_keys_are_never_dropped_silently(caplog):
    catalog = Catalog.load({"pii": {"name": None, "email": None}, "books": {"children": None, "art": None}}, tree=True)
    assert catalog.ids == ["pii", "name", "email", "books", "children", "art"]
    assert Catalog.load({"a": {"path": "A"}, "b": {"path": "A > B"}}, tree=True).ids == ["a", "b"]
    Catalog.load({"a": ["b"], "sport": {"name": "Sport", "golf": "Golf"}}, tree=True)
    assert "'golf' are taken as notes" in caplog.text
    with pytest.raises(InputError, match="fields of its own beside 'parents'"):
        Catalog.load({"family": {"children": ["toys"], "parents": ["care"]}}, tree=True)
    with pytest.raises(InputError, match="list directly inside a list"):
        Catalog.load({"a": ["x", ["y"]]}, tree=True)


def test_paths_as_lists_and_missing_parents_are_read_and_written(tmp_path):
    entries = [{"id": "a", "parent": pd.NA, "path": np.array(["a"])}, {"id": "b", "path": np.array(["a", "b"])}]
    assert Catalog.load(entries).ids == ["a", "b"]
    catalog = Catalog.load(entries, tree=True)
    (tmp_path / "a.csv").write_bytes(
        encode_catalog(catalog, "a.csv", {"a": {"path": ["a"]}, "b": {"path": ["a", "b"]}})
    )
    assert Catalog.load(tmp_path / "a.csv", tree=True).wordings("{}") == ["a", "a: b"]


def test_without_the_flag_parents_change_nothing_and_are_mentioned(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(FORMS["parents.csv"])
    catalog = Catalog.load(tmp_path / "a.csv")
    assert (catalog.tree, catalog.records()[1]) == (None, {"id": "2", "name": "Music"})
    assert "does not use the catalog's 'parent'. --tree would." in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,parent\na,\nb,c\nc,b\n", r"a.csv, line 4: the parents of 'b'.*'c' form a cycle"),
        ("id,parent\na,\nb,b\n", r"a.csv, line 3: the parents of 'b' form a cycle"),
        ("id,parent\na,\nb,x\n", r"a.csv, line 3: the parent 'x' of 'b' is unknown"),
        ("id,path\na,A\nb,B > C\n", r"a.csv, line 3: the parent 'B' is unknown"),
        ("id,path\na,A\nb,A > B\nc,A > B\n", r"duplicate path: 'A > B' at line 3 and line 4"),
        ("id,name,parent\na,A,\nb,B,a\nc,B,a\n", r"duplicate path: 'A > B' at line 3 and line 4"),
        ("path\nA\nA > B\nA>C\n", r"line 4: 'A>C' looks like two steps"),
        ("id,parent,path\na,,A\nb,a,A > B\nc,,A > C\n", r"line 4: the label has a path but no parent"),
        ("id,name\na,A\n", r"is not a tree: no label has a parent"),
        ("id,parent,task\na,,x\nb,a,y\n", r"both parents and tasks"),
        ("id,parent\n0,\n" + "".join(f"{n + 1},{n}\n" for n in range(30)), r"limit of 25 levels"),
    ],
)
def test_a_broken_tree_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Catalog.load(tmp_path / "a.csv", tree=True)
