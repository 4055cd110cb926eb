"""The manual's commands, configs and Python run as they stand, and its links lead somewhere."""

import doctest
import json
import re
import shutil
import tomllib
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from priorflow.stream.broker import LocalCluster
from priorflow.stream.cli import main
from priorflow.stream.config import parse
from tests.manual import ON_KAFKA, ROOT, Terminal, commands
from tests.stream.kafka.peer import Peer, results, wait_for

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "examples" / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
]
NOT_RUN = {
    r"make |\. \.venv/": "make sets up the environment that these tests run in",
    r"pytest ": "those tests are in this run already",
    r"pip install ": "test_install.py installs the package",
    r"docker ": "the tests need no Docker engine",
    r"priorflow broker": "the test's own broker stands in, and test_broker.py runs the command",
    r"priorflow .*upworthy_arms\.csv": "the data is not in the repository; test_logs.py runs it",
    r"python -m benchmarks": "they take minutes; tests/benchmarks runs their parts",
}
TOOLS = ("curl", "jq", "kcat")  # A block that needs one which is missing is reported as skipped.
ONLY_READ = ("", "text", "yaml")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page, *languages):
    return [t for t in tokens(page) if t.type == "fence" and t.info in languages]


def name(page):
    return str(page.relative_to(ROOT))


def pages(*languages):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, *languages)], ids=name)


def links(inline):
    found = (child.attrs.get("href") or child.attrs.get("src") for child in inline.children or ())
    return list(filter(None, found))


def anchors(page):
    found = tokens(page)
    titles = [found[i + 1].content for i, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for link in (urlsplit(link) for token in tokens(page) for link in links(token)):
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists(), link.path
            assert not link.fragment or unquote(link.fragment) in anchors(target), link.geturl()


def test_the_readme_lists_every_page():
    listed = {ROOT / urlsplit(link).path for token in tokens(PAGES[0]) for link in links(token)}
    assert not set(ROOT.glob("docs/*.md")) - listed


def test_no_block_is_in_a_language_that_goes_untested():
    languages = {token.info for page in PAGES for token in tokens(page) if token.type == "fence"}
    assert languages <= {"sh", "console", "python", "toml", "json", *ONLY_READ}


def test_the_table_of_commands_has_those_of_the_program(capsys):
    def usage(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    def options(text):
        return set(re.findall(r"--[a-z][a-z-]+", text)) - {"--help", "--config"}

    section = (ROOT / "docs" / "config.md").read_text("utf-8").partition("## Commands")[2]
    known = set(re.findall(r"^    ([a-z-]+) ", usage(), re.MULTILINE))
    assert set(re.findall(r"^\| `([a-z-]+)", section, re.MULTILINE)) == known
    assert options(section) == options(usage() + "".join(map(usage, known)))


@pages("json")
def test_records_are_json(page):
    for block in blocks(page, "json"):
        assert json.loads(block.content)


@pages("toml")
def test_configs_are_valid_and_match_the_examples_that_they_quote(page, monkeypatch):
    rest = {"name": "a", "models": {"a": {"kind": "binary", "topic": "a", "value": "a"}}}
    found = tokens(page)
    for place, block in enumerate(found):
        if block.info == "toml":
            for variable in re.findall(r"\$\{(\w+)\}", block.content):
                monkeypatch.setenv(variable, "secret")
            settings = tomllib.loads(block.content)
            parse(rest | settings)
            for link in filter(re.compile(r"\.toml$").search, links(found[place - 2])):
                example = tomllib.loads((page.parent / link).read_text("utf-8"))
                assert settings["models"].items() <= example["models"].items()


@pytest.mark.parametrize("page", [p for p in PAGES if ">>>" in p.read_text("utf-8")], ids=name)
def test_python_sessions_are_true(page):
    text = "\n".join(block.content for block in blocks(page, "python"))
    session = doctest.DocTestParser().get_doctest(text, {}, name(page), None, 0)
    failed, attempted = doctest.DocTestRunner().run(session)
    assert attempted > 0 == failed


def scripts(page):
    return [b for b in blocks(page, "sh", "console", "python") if ">>>" not in b.content]


def needs_kafka(page):
    return any(ON_KAFKA.search(block.content) for block in scripts(page))


@pytest.fixture(scope="module")
def cluster(local_kafka, tmp_path_factory):
    """The manual's topics have fixed names, so they stay off any shared broker."""
    with LocalCluster(tmp_path_factory.mktemp("manual")) as cluster:
        yield cluster


@pytest.fixture
def empty_broker(cluster, monkeypatch):
    admin = Peer(cluster.bootstrap_servers).admin

    def topics():
        return [topic for topic in admin.list_topics(timeout=30).topics if topic[:2] != "__"]

    if left := topics():
        results(admin.delete_topics(left))
        wait_for(lambda: not topics())
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", cluster.bootstrap_servers)
    return cluster.bootstrap_servers


def follow(page, folder, broker=None):
    lacking = set()
    with Terminal(folder, broker) as terminal:
        for block in scripts(page):
            used = {tool for tool in TOOLS if re.search(rf"\b{tool} ", block.content)}
            if missing := {tool for tool in used if not shutil.which(tool)}:
                lacking |= missing
            elif block.info == "python":
                terminal.python(block.content)
            else:
                for command, shown in commands(block.content, "$ " * (block.info == "console")):
                    if not any(re.match(pattern, command) for pattern in NOT_RUN):
                        assert_shown(terminal.local(shown), terminal.shell(command))
    if lacking:
        pytest.skip(f"the rest passed, but some blocks need {', '.join(sorted(lacking))}")


def assert_shown(shown, printed):
    """In the manual, three dots stand for anything."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("page", [p for p in PAGES if scripts(p) and not needs_kafka(p)], ids=name)
def test_commands_work(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize("page", list(filter(needs_kafka, PAGES)), ids=name)
def test_commands_work_on_kafka(page, tmp_path, empty_broker):
    follow(page, tmp_path, empty_broker)
