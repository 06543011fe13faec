"""A scripted model that writes a wholesaler's workspace and its tasks, and makes mistakes on demand.

A scenario or an idea that is a key of `MISTAKES` gets that mistake. If it ends in `ONCE`, the repair is right. The
answers depend on the request alone, so a job that is started again gets the same ones.
"""

import json

from runtime.environments.general.rubric import JUDGE_INSTRUCTIONS
from runtime.jobs.auditing import probing
from runtime.synthesis.general import building, deriving, parts, plan, proofreading
from tests.support.judges import shell_call

ONCE = ", once"
STAGES = {
    "plan": plan.PLAN,
    "database": parts.WRITE_DATABASE,
    "file": parts.WRITE_FILE,
    "mock": parts.WRITE_MOCK,
    "review": building.REVIEW,
    "ideas": building.PROPOSE,
    "task": deriving.DERIVE,
    "task review": proofreading.REVIEW,
    "imitation": deriving.IMITATE,
    "probe": probing.INSTRUCTIONS,
    "verdict": JUDGE_INSTRUCTIONS,
    "test question": "Say whether the claim is correct.",
}
FILES = {
    "policy.md": "# Paying suppliers\n\nHold any invoice for more than was delivered. O'Dea & Søn are no exception.\n",
    "stores/deliveries.csv": "invoice,units,unit_price\nINV-201,40,12.50\nINV-202,75,18.00\nINV-203,10,9.00\n",
}
PLAN = {
    "situation": "The month's invoices are due to be paid.",
    "today": "2021-05-31",
    "files": [{"path": path, "holds": "What its name says."} for path in FILES],
    "software": {"name": "ledger", "purpose": "Keeps the invoices."},
    "tables": [{"name": name, "purpose": "One to a row."} for name in ("suppliers", "invoices")],
    "tools": [{"name": name, "purpose": "What its name says."} for name in ("list_invoices", "hold_invoice")],
    "facts": [
        {"statement": "It bills too much.", "value": "INV-202", "parts": ["database", "stores/deliveries.csv"]},
        {"statement": "They sent it.", "value": "O'Dea & Søn", "parts": ["database", "policy.md"]},
    ],
}
SQL = """\
CREATE TABLE suppliers (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL);
CREATE TABLE invoices (code TEXT PRIMARY KEY, supplier INTEGER REFERENCES suppliers, amount REAL, status TEXT);
INSERT INTO suppliers (name) VALUES ('Harbour Twine'), ('O''Dea & Søn');
INSERT INTO invoices VALUES ('INV-201', 1, 500, 'open'), ('INV-202', 2, 2700, 'open'), ('INV-203', 1, 90, 'paid');
"""
MOCK = '''\
from __future__ import annotations

from typing import Literal


def list_invoices(db, status: Literal["open", "paid", "held"] | None = None) -> list[dict]:
    """Lists the invoices, or those of one status."""
    print("listing", end="")
    return db.execute("SELECT * FROM invoices WHERE status = coalesce(?, status)", [status]).fetchall()


def hold_invoice(db, code: str) -> dict:
    """Stops an open invoice from being paid."""
    before = _status(db, code)
    db.execute("UPDATE invoices SET status = 'held' WHERE code = ?", [code])
    if before != "open":
        raise ValueError(f"{code} is not open.")
    return {"code": code, "status": "held"}


def _status(db, code):
    row = db.execute("SELECT status FROM invoices WHERE code = ?", [code]).fetchone()
    return row and row["status"]
'''
EXAMPLES = [{"tool": "list_invoices"}, {"tool": "hold_invoice", "arguments": '{"code": "INV-201"}'}]
CHECKS = """\
def is_held():
    return query("SELECT status FROM invoices WHERE code = ?", "INV-202") == [("held",)]


def has_excess(workspace):
    return float((workspace / "out/excess.txt").read_text()) == 1350


def spares_paid(answer):
    return "INV-203" not in answer
"""
ITEMS = [
    {"id": "is_held", "criterion": "Is the overbilled invoice held?", "checked_by": "code"},
    {"id": "has_excess", "criterion": "Does the file give the excess?", "checked_by": "code"},
    {"id": "spares_paid", "criterion": "Is the paid one left out?", "checked_by": "code", "is_negative": True},
    {"id": "says_why", "criterion": "Does the reply give the cause?", "checked_by": "judge", "expected": "75 came"},
]
# The judge named `strict` fails all work on this, and the others pass any reply.
VAGUE = {"id": "tone", "criterion": "Is the tone suitable?", "checked_by": "judge", "expected": "A suitable tone"}


def solution(code="INV-202", excess="1350\n", reply="I held INV-202: it bills 150 units, but 75 came.", **others):
    calls = [{"tool": "hold_invoice", "arguments": {"code": code}}]
    return {"calls": calls, "files": [{"path": "out/excess.txt", "content": excess}], "reply": reply} | others


TASK = {
    "request": "Apply our policy to the open invoices. Write the excess to out/excess.txt as a number. Tell me why.",
    "findings": ["INV-202", 1350],
    "writes": ["out/excess.txt"],
    "changes": [{"table": "invoices", "where": "code = 'INV-202'"}],
    "items": ITEMS,
    "check_code": CHECKS,
    "reference": solution(),
}


def with_file(path):
    return {"plan": {"files": [*PLAN["files"], {"path": path, "holds": "More."}]}}


def with_item(**changes):
    return {"task": {"items": [*ITEMS[:3], ITEMS[3] | changes]}}


def in_checks(old, new):
    return {"task": {"check_code": CHECKS.replace(old, new)}}


def in_mock(old, new):
    return {"mock": {"code": MOCK.replace(old, new)}}


# By stage, the text that is given in place of the answer, or the keys that are replaced in it.
MISTAKES = {
    "cut-off JSON": {"plan": json.dumps(PLAN)[:200]},
    "refusal": {"plan": "I'm sorry, but I can't help with that."},
    "climbing path": with_file("../../outside.txt"),
    "absolute path": with_file("/tmp/outside.txt"),
    "spreadsheet": with_file("budget.xlsx"),
    "file as folder": with_file("Stores"),
    "answer key": with_file("answer_key.txt"),
    "fact in no file": {"plan": {"facts": [{"statement": "So.", "value": "x", "parts": ["database", "gone.txt"]}]}},
    "no tie": {"plan": {"facts": [{"statement": "So.", "value": "INV-202", "parts": ["database"]}]}},
    "other dialect": {"database": {"sql": SQL.replace("AUTOINCREMENT", "AUTO_INCREMENT")}},
    "orphan": {"database": {"sql": SQL.replace("'INV-203', 1", "'INV-203', 9")}},
    "table renamed": {"database": {"sql": SQL.replace("invoices", "bills")}},
    "clock in SQL": {"database": {"sql": SQL.replace("status TEXT", "status TEXT DEFAULT CURRENT_TIMESTAMP")}},
    "other code": {"database": {"sql": SQL.replace("INV-202", "INV-2002")}},
    "ragged table": {"file": {"content": "O'Dea & Søn,amount\nINV-202,1,350\n"}},
    "placeholder": {"file": {"content": "[Insert the text here]"}},
    "mock's syntax": in_mock("-> dict:", "-> dict"),
    "mock's import": in_mock("from typing", "import flask\nfrom typing"),
    "mock's clock": in_mock('"held"}', '"held", "at": datetime.now()}'),
    "tool missing": in_mock("def hold_invoice", "def _hold_invoice"),
    "mock crashes": in_mock("from typing import Literal", ""),
    "mock's column": in_mock("SET status", "SET state"),
    "sums differ": {"review": {"faults": [{"part": "database", "problem": "INV-201 does not add up."}]}},
    "review of no part": {"review": {"faults": [{"part": "everything", "problem": "It is odd."}]}},
    "no rubric": {"task": {"items": []}},
    "writes outside": {"task": {"writes": ["../excess.txt"]}},
    "reference outside": {"task": {"reference": solution(files=[{"path": "/tmp/excess.txt", "content": "1"}])}},
    "invented tool": {"task": {"reference": solution(calls=[{"tool": "run_sql"}])}},
    "unnamed file": {"task": {"request": "Apply our policy to the open invoices."}},
    "leak": {"task": {"request": TASK["request"] + " I expect $1,350.00."}},
    "subtle leak": {"task review": {"faults": [{"kind": "gives_away", "problem": "It hints at the supplier."}]}},
    "compound": with_item(criterion="Does the reply give the cause, and is it polite?"),
    "id twice": with_item(id="is_held"),
    "nothing expected": with_item(expected=""),
    "function missing": in_checks("def is_held", "def check_held"),
    "constant check": in_checks('"INV-203" not in answer', "True"),
    "check crashes": in_checks("float(", "Decimal("),
    "wrong figure": {"task": {"reference": solution(excess="1250")}},
    "call refused": {"task": {"reference": solution(code="INV-203")}},
    "undeclared change": {"task": {"changes": []}},
    "free item": in_checks('== [("held",)]', "!= []"),
    "lax check": in_checks("== 1350", "> 0"),
    "no imitation": {"imitation": {"solution": solution()}},
    "only vague": {"task": {"items": [VAGUE]}},
    "vague item": {"task": {"items": [*ITEMS, VAGUE]}},
    "copied reply": {"task": {"reference": solution(reply=FILES["policy.md"].split("\n")[2] + "\n75 came.")}},
}


def scripted_model(ideas=("Hold what is overbilled.",)):
    """Returns the `answer` of a `judge_server`, which proposes these ideas in each workspace."""

    def answer(request):
        system, question, *later = (message["content"] for message in request["messages"])
        stage = next(stage for stage, instructions in STAGES.items() if system.startswith(instructions))
        if stage == "test question":
            return {"correct": True}
        if stage == "verdict":
            return {"pass": _passes(request["model"], question)}
        if stage == "task" and "tools" in request and not later:
            return shell_call("python3 -c 'print(2700 - 75 * 18)'; cat workspace/policy.md")
        given = json.loads(question)
        name = _name_in(given)
        right = _right_answer(stage, given, name, ideas)
        is_repaired = name.endswith(ONCE) and ("fault" in given or "repaired" in given.get("database", ""))
        mistake = {} if is_repaired else MISTAKES.get(name.removesuffix(ONCE), {}).get(stage, {})
        return mistake if isinstance(mistake, str) else f"Here it is:\n```json\n{json.dumps(right | mistake)}\n```"

    return answer


def _name_in(given):
    """Finds the scenario or the idea, which each answer hands on to the next question."""
    if isinstance(task := given.get("task"), dict):
        return task["check_code"].rpartition("# ")[2]
    return given.get("job") or given.get("scenario") or given.get("plan", given).get("title", "")


def _right_answer(stage, given, name, ideas):
    match stage:
        case "plan":
            return PLAN | {"title": name}
        case "database":
            supplier = f"{name} {'repaired' * ('fault' in given)}".replace("'", "''")
            return {"sql": f"{SQL}INSERT INTO suppliers (name) VALUES ('{supplier}');"}
        case "file":
            return {"content": FILES[given["path"]]}
        case "mock":
            return {"code": MOCK, "examples": EXAMPLES}
        case "ideas":
            return {"jobs": list(ideas)}
        case "task":
            return TASK | {"check_code": f"{CHECKS}# {name}"}
        case "imitation":
            return {"flaw": "It gives the whole amount.", "solution": solution(excess="2700")}
    return {"faults": [], "leaks": []}


def _passes(judge, question):
    work, _, criterion = question.partition("Its work: ")[2].partition("Criterion: ")
    if "tone" in criterion:
        return judge != "strict" and '"answer": ""' not in work
    return "75 came" in work
