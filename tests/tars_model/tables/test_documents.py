import re

import pytest

from tars_model import InputError
from tars_model.catalog.files import local_file
from tars_model.tables.documents import read_json_document, read_yaml


@pytest.mark.parametrize(
    ("read", "content", "place"),
    [(read_yaml, "a:\n\tname: b\n", r"line 2, '\tname: b'"), (read_json_document, '["a",]', """near '["a",]'""")],
)
def test_a_syntax_error_is_quoted(tmp_path, read, content, place):
    (tmp_path / "labels").write_text(content)
    with pytest.raises(InputError, match=re.escape(place)):
        read(local_file(tmp_path / "labels"))
