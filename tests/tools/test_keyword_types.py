from pathlib import Path

from testonce.api import keywords
from testonce.config.schema import Config
from tools.keyword_types import render_module


def test_the_typed_keywords_are_up_to_date():
    assert Path(keywords.__file__).read_text("utf-8") == render_module(), "run make docs"
    assert Config.model_fields.keys() <= keywords.ConfigKeys.__annotations__.keys()
