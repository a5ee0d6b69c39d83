"""The examples in docstrings run, and give what they show."""

import doctest
from importlib import import_module

import pytest

from tests.sources import SOURCES


def find_examples():
    for name, source in SOURCES.items():
        if ">>>" in source:
            for test in doctest.DocTestFinder().find(import_module(name)):
                if test.examples:
                    marks = [pytest.mark.slow] if name.startswith("testonce.api") else []
                    yield pytest.param(test, id=test.name, marks=marks)


@pytest.mark.parametrize("example", list(find_examples()))
def test_the_example_runs(example, project):
    report = []
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not results.failed, "".join(report)
