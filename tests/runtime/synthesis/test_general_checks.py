"""Each kind of mistake that a model makes in a workspace or a task ends in a drop that names it."""

import json
from functools import partial

import pytest

from runtime.environments.general.environment import GeneralEnvironment
from runtime.jobs.study import judge_named
from runtime.judges.errors import JudgeError
from runtime.spec.sources import EnvironmentSpec
from runtime.synthesis.funnel import Dropped
from runtime.synthesis.general.author import Author
from runtime.synthesis.general.building import build_workspace
from runtime.synthesis.general.deriving import Derivation
from runtime.synthesis.general.options import GeneralSynthesisOptions
from runtime.synthesis.general.workspace import Workspace
from tests.support.judges import judge_server
from tests.support.workspaces import FILES, MOCK, ONCE, PLAN, SQL, scripted_model

slow = partial(pytest.param, marks=pytest.mark.slow)
WORKSPACE = Workspace(plan=PLAN | {"title": "Sound"}, files=FILES, database=SQL, mock=MOCK)
OUTSIDE = "A path is not a plain one inside the workspace"


@pytest.fixture
def asked(monkeypatch):
    with judge_server(scripted_model()) as (url, requests):
        judges = {name: {"base_url": url, "model": name} for name in ("writer", "strict")}
        monkeypatch.setenv("ROLLHOUSE_JUDGES", json.dumps(judges))
        yield requests


@pytest.fixture
def environment(tmp_path, asked):
    options = {"judge": "writer", "binarize": True}
    spec = EnvironmentSpec(kind="general", folder=str(tmp_path), options=options, sandbox={"mounts": ["python"]})
    return GeneralEnvironment(spec)


def author(repairs=0):
    options = GeneralSynthesisOptions(judge="writer", repairs=repairs, reruns=1, judgements=2, tool_turns=0)
    return Author(judge_named("writer"), options)


async def build(environment, scenario, repairs=0):
    return await build_workspace(author(repairs), environment.spec, {"scenario": scenario, "kinds_of_work": []})


async def derive(environment, folder, idea):
    return await Derivation(author(), judge_named("strict"), environment, WORKSPACE, folder / "task").make(idea)


@pytest.mark.parametrize(
    ("mistake", "reason", "detail"),
    [
        ("climbing path", OUTSIDE, "../../outside.txt"),
        ("absolute path", OUTSIDE, "/tmp/outside.txt"),
        ("spreadsheet", "A file is not of a text format", "budget.xlsx"),
        ("file as folder", "Two paths collide", "Stores"),
        ("answer key", "A file is named like an answer", "answer_key.txt"),
        ("fact in no file", "The plan contradicts itself", "gone.txt"),
        ("no tie", "Nothing ties the files to the database", ""),
        ("other dialect", "The database's SQL does not run", "AUTO_INCREMENT"),
        ("orphan", "The database contradicts itself", "Row 3 of invoices"),
        ("table renamed", "The database lacks a planned table", "invoices"),
        ("clock in SQL", "The database depends on the clock or on chance", ""),
        ("other code", "A part does not state the plan's facts", "database lacks 'INV-202'"),
        ("ragged table", "A file is not in its format", "2 and 3 fields"),
        ("placeholder", "A part does not state the plan's facts", "policy.md lacks"),
        ("mock's syntax", "The mock does not run", "line 12"),
        ("mock's import", "The mock imports a module that it may not", "flask"),
        ("mock's clock", "The mock depends on the clock or on chance", "datetime.now()"),
        ("tool missing", "The mock's tools are not the planned ones", "hold_invoice"),
        slow("mock crashes", "The mock does not run", "'Literal' is not defined"),
        slow("mock's column", "A call of the mock fails", "no such column: state"),
        slow("sums differ", "The review found that its parts disagree", "does not add up"),
    ],
)
async def test_a_faulty_workspace_is_dropped(environment, mistake, reason, detail):
    with pytest.raises(Dropped) as dropped:
        await build(environment, mistake)
    assert (dropped.value.reason, dropped.value.is_final) == (reason, True)
    assert detail in dropped.value.detail


@pytest.mark.parametrize("mistake", ["cut-off JSON", "refusal", slow("review of no part")])
async def test_an_answer_of_the_wrong_form_is_not_used(environment, mistake):
    with pytest.raises(JudgeError, match="unusable"):
        await build(environment, mistake)


@pytest.mark.slow
@pytest.mark.parametrize(("mistake", "fault"), [("orphan", "Row 3 of invoices"), ("sums differ", "does not add up")])
async def test_the_model_is_told_of_a_fault_and_repairs_it(environment, asked, mistake, fault):
    built = await build(environment, mistake + ONCE, repairs=1)
    assert "repaired" in built["workspace"]["database"]
    assert any(fault in json.loads(request["messages"][1]["content"]).get("fault", "") for request in asked)


@pytest.mark.parametrize(
    ("mistake", "reason", "detail"),
    [
        ("writes outside", OUTSIDE, "../excess.txt"),
        ("reference outside", OUTSIDE, "/tmp/excess.txt"),
        ("invented tool", "A solution calls a tool that is not there", "run_sql"),
        ("unnamed file", "An item demands what the request does not ask", "out/excess.txt"),
        ("leak", "The request gives the answer away", "1350"),
        ("subtle leak", "The request gives the answer away", "hints"),
        ("compound", "An item checks more than one thing", "says_why"),
        ("id twice", "The rubric is malformed", "is_held"),
        ("nothing expected", "The rubric is malformed", "says_why"),
        ("function missing", "The rubric is malformed", "is_held"),
        ("constant check", "An item checks nothing", "spares_paid"),
        slow("check crashes", "The rubric's code does not run", "NameError"),
        slow("wrong figure", "The reference fails", "has_excess"),
        slow("call refused", "The reference fails", "INV-203 is not open"),
        slow("undeclared change", "The reference fails", "Rows of invoices have changed"),
        slow("free item", "Doing nothing meets an item", "is_held"),
        slow("lax check", "A solution that only looks right passes", "2700"),
        slow("no imitation", "The model wrote no wrong solution", ""),
        slow("only vague", "All items that earn a reward are ambiguous", "'tone' 2 of 2 times"),
        slow("copied reply", "The audit: leaked answers", "policy.md"),
    ],
)
async def test_a_faulty_task_is_dropped(environment, tmp_path, mistake, reason, detail):
    with pytest.raises(Dropped) as dropped:
        await derive(environment, tmp_path, mistake)
    assert (dropped.value.reason, dropped.value.is_final) == (reason, True)
    assert detail in dropped.value.detail
    assert not list(tmp_path.iterdir())
