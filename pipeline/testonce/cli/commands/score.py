"""testonce score"""

from testonce.cli.commands.run import develop


def main(words: list[str]) -> int:
    return develop("score", words)
