import pytest

from tars_model import Catalog, Label
from tars_model.catalog.writing import write_catalog


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json", ".parquet"])
def test_a_catalog_comes_back_as_it_was_written(tmp_path, suffix):
    ids = ["007", "no", "null", "=1+1", "'=1", "-", 'a,"b";c', "日本"]
    catalog = Catalog(Label(id_, f"@{id_}", 1e-9 * number, "t", "model #1-2") for number, id_ in enumerate(ids))
    write_catalog(catalog, tmp_path / f"a{suffix}")
    assert Catalog.load(tmp_path / f"a{suffix}") == catalog
