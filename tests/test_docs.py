import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

from controlplane.cli import main
from runtime.spec import RunSpec
from runtime.spec.fields import sections_of, settings_of
from runtime.telemetry.catalogue import CATALOGUE

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def prose(page):
    return CODE_BLOCK.sub("", read(page))


def code_spans(text):
    return re.findall(r"`([^`\n]+)`", text)


def table_rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


def test_links_lead_to_pages_and_headings_that_exist():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in LINK.findall(read(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_index_links_to_every_page():
    linked = {DOCS / path for path, _ in LINK.findall(read("README.md"))}
    assert set(DOCS.rglob("*.md")) - linked == {DOCS / "README.md"}


def test_the_files_that_the_docs_name_exist():
    in_repository = re.compile(r"(?:apps|controlplane|examples|frontend|runtime|tests|workers)/[\w./-]*")
    named = [
        (page.name, path[0])
        for page in PAGES
        for span in code_spans(prose(page))
        if (path := in_repository.match(span))
    ]
    assert len(named) > 50
    assert [(page, path) for page, path in named if not (ROOT / path).exists()] == []


def test_the_pages_that_messages_and_comments_name_exist():
    folders = ("apps", "benchmarks", "controlplane", "frontend", "rollhouse", "runtime", "workers")
    files = [ROOT / "docker-compose.yml", *(file for name in folders for file in (ROOT / name).rglob("*.py"))]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert len(named) > 10
    assert {page for page in named if not (ROOT / page).exists()} == set()


def test_the_table_of_faults_names_tests_that_exist():
    tests = " ".join(
        name for file in ROOT.glob("tests/**/test_*.py") for name in re.findall(r"def (\w+)", file.read_text())
    )
    rows = table_rows(read("concepts/faults.md").partition("| Fault | Here | Test |")[2])[1:]
    named = [name for row in rows for name in code_spans(row[2])]
    assert len(named) >= len(rows) > 0
    assert [name for name in named if f"test_{name}" not in tests] == []


def test_the_table_of_mechanisms_names_files_that_exist():
    named = []
    for _, modules, tests in table_rows(read("development/report-to-code.md").partition("## Not built")[0]):
        named += [ROOT / "runtime" / name for name in code_spans(modules)]
        named += [ROOT / name for name in code_spans(tests)]
    assert len(named) > 50
    assert [path for path in named if not path.exists()] == []


@pytest.mark.parametrize(("package", "heading"), [("runtime", "## The runtime"), ("apps", "## The apps")])
def test_the_code_map_has_the_layers_that_import_linter_holds(package, heading):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = next(contract["layers"] for contract in contracts if contract.get("containers") == [package])
    held = {name: number for number, layer in enumerate(layers, 1) for name in re.findall(r"\w+", layer)}

    section = read("development/code-map.md").partition(heading)[2].partition("\n#")[0]
    mapped = {re.search(r"\w+", row[1])[0]: int(row[0]) for row in table_rows(section)[2:]}
    assert mapped == held


def test_quoted_code_matches_the_file_that_it_comes_from():
    quotes = re.findall(r"<!-- (\S+) -->\n```python\n(.*?)```", read("development/extending.md"), re.DOTALL)
    assert {ROOT / path for path, _ in quotes} == set(ROOT.glob("examples/extending/*.py"))
    for path, code in quotes:
        assert code in (ROOT / path).read_text(), f"The page's copy of {path} is out of date."


def test_the_public_imports_exist():
    rows = [row for row in table_rows(read("reference/python-api.md")) if row[0].startswith("`")]
    assert len(rows) > 10
    for module, names, *_ in rows:
        for name in code_spans(names):
            resolve_name(f"{module.strip('`')}:{name}")


def test_the_list_of_commands_is_whole():
    first_cells = [row[0] for row in table_rows(read("reference/commands.md"))]
    listed = {span.split()[0] for cell in first_cells for span in code_spans(cell)}
    assert set(main.list_commands(None)) - listed == set()


def test_the_guide_to_flat_rewards_names_real_metrics_and_settings():
    spans = code_spans(prose("how-to/flat-reward.md"))

    tags = {span for span in spans if "/" in span}
    defined = {entry.tag for entry in CATALOGUE}
    assert len(tags) > 15
    assert {re.sub(r"^stop/\w+/", "stop/<reason>/", tag) for tag in tags} - defined == set()

    sections = sections_of(RunSpec) | sections_of(sections_of(RunSpec)["sources"])
    keys = {f"{name}.{setting.key}" for name, section in sections.items() for setting in settings_of(section)}
    named = {span.partition(":")[0] for span in spans if span.partition(".")[0] in sections and "." in span}
    assert len(named) > 10
    assert named - keys == set()


def test_each_spec_for_a_published_format_is_short_and_in_the_table():
    page = (ROOT / "docs/how-to/published-tasks.md").read_text()
    specs = list(ROOT.glob("examples/field/*.yaml"))
    assert sorted(re.findall(r"`examples/field/(\S+\.yaml)` \|", page)) == sorted(spec.name for spec in specs)
    assert all(len(spec.read_text().splitlines()) < 10 for spec in specs)
