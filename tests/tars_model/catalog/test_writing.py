import pytest

from tars_model import Catalog, Label
from tars_model.catalog.writing import encode_catalog, write_catalog, written_fields


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json", ".parquet"])
def test_a_catalog_comes_back_as_it_was_written(tmp_path, suffix):
    ids = ["007", "no", "null", "=1+1", "'=1", "-", 'a,"b";c', "日本"]
    catalog = Catalog(Label(id_, f"@{id_}", 1e-9 * number, "t", "model #1-2") for number, id_ in enumerate(ids))
    write_catalog(catalog, tmp_path / f"a{suffix}")
    assert Catalog.load(tmp_path / f"a{suffix}") == catalog


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json", ".parquet"])
def test_former_ids_and_examples_survive_writing(tmp_path, suffix):
    source, written = tmp_path / "source.yaml", tmp_path / f"a{suffix}"
    source.write_text("baggage: {former_ids: [luggage, 'bags, lost'], examples: [one, two]}\nseat:\n")
    catalog = Catalog.load(source)
    written.write_bytes(encode_catalog(catalog, written.name, written_fields(source, None, tree=False)))
    assert Catalog.load(written).labels[0].examples == ("one", "two")
    assert Catalog.load(written).renamed == {"luggage": "baggage", "bags, lost": "baggage"}

    write_catalog(catalog, written)
    assert Catalog.load(written).renamed == catalog.renamed
