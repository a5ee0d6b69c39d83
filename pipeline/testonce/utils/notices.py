"""Filter the warnings of other libraries on which a user cannot act."""

import warnings


def ignore_deprecation_of_c() -> None:
    """Ignore scikit-learn's notice that `C` is deprecated. Call it inside `catch_warnings`.

    The linear models are tuned by `C`, and scikit-learn 1.9 has no other name for it.
    """
    warnings.filterwarnings("ignore", "'C' was deprecated", FutureWarning)
