"""The manual's examples run, and its tables and links match the program."""

import re
import warnings
from pathlib import Path

import pytest

from longtalk.app.cli.chat.slash import COMMANDS
from longtalk.app.cli.main import longtalk
from longtalk.app.settings.presets import PRESETS
from longtalk.app.settings.values import PARSERS

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def first_cells(page):
    return " ".join(re.findall(r"^\| (.*?) \|", text_of(page), re.MULTILINE))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_examples_run_from_top_to_bottom(page, endpoint):
    names = {}
    with warnings.catch_warnings():
        if page == "from-langchain.md":  # it shows the deprecated classes on purpose
            warnings.simplefilter("ignore")
        for example in examples(page):
            exec(compile(example, page, "exec"), names)
    assert endpoint.rejections == []


def test_the_tables_list_every_command_flag_and_slash_command_and_no_other():
    cells = first_cells("commands.md")
    commands = {name: command for name, command in longtalk.commands.items() if not command.hidden}
    options = [option for command in (longtalk, *commands.values()) for option in command.params]
    flags = {flag for option in options for flag in option.opts if flag.startswith("-")}
    assert set(re.findall(r"`longtalk ([a-z]+)", cells)) == set(commands)
    assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", cells)) == flags
    assert set(re.findall(r"`/(\w+)", cells)) == {command.name for command in COMMANDS}


def test_the_tables_list_every_setting_and_provider():
    assert {*PARSERS, *PRESETS} <= set(re.findall(r"`([\w-]+)`", first_cells("providers.md")))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text_of(page))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = text_of("README.md")
    assert all(f"docs/{page}" in readme for page in PAGES if page != "README.md")
    assert re.search(r"^python3 .* pytest$", readme, re.MULTILINE)[0] in (ROOT / ".ci/run").read_text()
