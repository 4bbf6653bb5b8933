import pytest

import tars
from pipeline.settings.base import Settings, setting
from tars_model import InputError


class Review(Settings):
    review_rows: int = setting("N", default=200)


def test_an_ignored_setting_is_refused_unless_it_restates_its_default():
    Review.gather(review_rows="200").refuse_ignored("review_rows", because="there is no file. Add one")
    with pytest.raises(InputError) as error:
        Review.gather(review_rows=5).refuse_ignored("review_rows", because="there is no file. Add one")
    assert str(error.value) == "--review-rows would be ignored, because there is no file. Add one, or leave it out."


@pytest.mark.parametrize("texts", [["a\ud83d", "soup"], ("a\ud83d", "soup"), [{"text": "a\ud83d"}, {"text": "soup"}]])
def test_a_broken_text_in_a_list_costs_only_its_own_row(dual_model, texts):
    assert tars.tag(texts, "food,sport", model=dual_model)["status"].to_pylist() == ["invalid", "ok"]
