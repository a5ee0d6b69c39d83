import warnings

from testonce.utils.notices import ignore_deprecation_of_c


def test_only_the_notice_about_c_is_ignored():
    with warnings.catch_warnings(record=True) as recorded:
        warnings.simplefilter("always")
        ignore_deprecation_of_c()
        for name in ("C", "penalty"):
            warnings.warn(f"'{name}' was deprecated", FutureWarning, stacklevel=1)
    assert [str(each.message) for each in recorded] == ["'penalty' was deprecated"]
