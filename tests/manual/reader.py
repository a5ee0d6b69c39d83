"""A new user, who follows a page from top to bottom in a folder of their own."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import testonce
from testonce.cli.main import main
from tests.manual import plan
from tests.manual.files import provide
from tests.manual.overlay import overlay
from tests.manual.pages import blocks_of, commands_of, words_of
from tests.manual.settings import config_of, subcommand


def with_work(pages):
    """The pages with something to run, which leaves out those that repeat or name a server."""
    return [
        page
        for page in pages
        if any(block.language == "python" for block in blocks_of(page))
        or not all(plan.reason_not_to_run(page, command) for command in commands_of(page))
    ]


@dataclass
class Reader:
    models: Path
    run_ids: list = field(default_factory=list)

    def follow(self, page):
        assumed = {part: runs for (on, part), runs in plan.TAKEN_FOR_GRANTED.items() if on == page}
        module, caller = plan.OWN_CODE.get(page, (None, None))
        names = dict(plan.GIVEN_NAMES.get(page, {}))
        configs = [block for block in blocks_of(page) if block.language == "yaml"]
        for number, block in enumerate(configs, start=1):
            block.save(f"block_{number}.yaml")

        for block in blocks_of(page):
            if block.language == "python" and module:
                Path(f"{module}.py").write_text(block.text, encoding="utf-8")
            elif block.language == "python":
                provide(block.text)
                exec(compile(block.text, f"{page}.md", "exec"), names)
            for command in block.commands:
                if reason := plan.reason_not_to_run(page, command):
                    print(f"Not run: {command}\n  {reason}")
                    continue
                for part in [part for part in assumed if part in command]:
                    for earlier in assumed.pop(part):
                        self.enter(earlier)
                self.enter(command)
        if caller:
            self.enter(caller)
        assert not assumed, "The page no longer has the command that these runs are for."

    def enter(self, command):
        print(f"$ {command}")
        words = words_of(command)
        provide(" ".join(word for word in words if word.endswith(".yaml")))
        name, _ = subcommand(words)
        if count := words.count("RUN_ID"):
            assert len(self.run_ids) >= count, f"Too few runs come before: {command}"
            latest = iter(self.run_ids[-count:])
            words = [next(latest) if word == "RUN_ID" else word for word in words]
        config = config_of(words)
        stated = config.model_dump_json(exclude_unset=True, by_alias=True)
        assert "://" not in stated, f"A command with an address belongs in ELSEWHERE: {command}"
        files = [Path(word).read_text(encoding="utf-8") for word in words if word.endswith(".yaml")]
        provide(" ".join([stated.replace(f"{Path.cwd()}/", ""), *files]))
        if name in ("run", "score", "retrain"):
            words += overlay(config, self.models)

        before = _summaries()
        code = exit_code_of(words)
        assert code == plan.EXIT_CODES.get(command, 0), command
        if name in ("run", "score") and code == 0 and "--cfg" not in words:
            [path] = _summaries() - before
            summary = json.loads(path.read_text(encoding="utf-8"))
            # A sweep exits 0 as long as one job finishes.
            assert [job["error"] for job in summary.get("jobs", []) if job["exit_code"]] == []
            self.run_ids.append(summary["run_id"])


def exit_code_of(words):
    """Under TESTONCE_DEBUG, which lets no analysis fail quietly, errors are raised."""
    try:
        return main(words)
    except testonce.TestonceError as error:
        print(f"error: {error}")
        return error.exit_code


def _summaries():
    return {*Path().glob("*/summary.json"), *Path().glob("outputs/*/summary.json")}
