"""testonce compare"""

from testonce.cli.arguments import read_words


def main(words: list[str]) -> int:
    ids, changes = read_words(words)
    from testonce.cli.results import show_comparison
    from testonce.operations.comparison import compare_runs

    show_comparison(compare_runs(ids, changes))
    return 0
