"""The new-run form, open without a browser. Its fields go by their dotted paths."""

import json

from dash import stringify_id
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.datasets.services import create_dataset
from apps.runs.models import Run
from tests.access import renderer
from tests.support.jobs import work
from tests.support.pages import Page


def import_rows(user, name, rows, held_out=0):
    file = SimpleUploadedFile(f"{name}.jsonl", "\n".join(map(json.dumps, rows)).encode())
    dataset = create_dataset(user, name, file, {}, held_out)
    work()
    dataset.refresh_from_db()
    return dataset


def text_of(tree):
    """The words that a reply's components show."""
    if isinstance(tree, dict):
        return text_of(tree.get("props", {}).get("children"))
    return "".join(map(text_of, tree)) if isinstance(tree, list) else str(tree or "")


class RunForm(Page):
    def __init__(self, user, query=""):
        super().__init__(user, f"/runs/new?{query}")

    def __getitem__(self, path):
        return self._field(path).get("value")

    def __contains__(self, path):
        return stringify_id({"setting": path}) in self._screen

    def type(self, entries):
        """Fills fields in, after a search for each that is not on the page, as a user would."""
        for path, entry in entries.items():
            if path not in self:
                self.search(path)
            self._field(path)["value"] = entry
            self.fire("new_review.review")
        return self

    def search(self, query):
        """Returns the paths of the fields that are then under the search box."""
        self.fill("setting-search", query)
        self.fire("new.search")
        return list(self.value(stringify_id({"inherited": "found"}), "data"))

    def fire(self, name):
        return self._call(self._callbacks[f"runs.{name}"], [])

    def shown(self, path):
        """What a number of the summary reads as, whether it was typed or worked out."""
        return self[path] or self._field(path)["placeholder"]

    def options(self, path):
        return self._field(path)["options"]

    def note(self, path):
        return self.words({"note": path})

    def words(self, id):
        return text_of(self.value(stringify_id(id), "children"))

    def mistakes(self):
        notes = (shown for shown in self._screen.values() if isinstance(shown["id"], dict) and "note" in shown["id"])
        marked = [note["id"]["note"] for note in notes if '"mistake"' in json.dumps(note["children"])]
        return {path: self.note(path) for path in marked}

    def check(self):
        """Runs the check, and returns its findings as text."""
        self.click("run-check")
        work()
        self.fire("new_review.review")
        return self.words("form-findings")

    def start(self):
        """Presses the button, and returns the newest run."""
        before = Run.objects.count()
        self.click("start-run")
        assert Run.objects.count() > before, (self.mistakes(), self.words("form-problem"))
        return Run.objects.latest("id")

    def kept(self):
        """What the browser would keep of the form."""
        by_kind = {"setting": {}, "inherited": {}}
        for shown in self._screen.values():
            for kind, property in (("setting", "value"), ("inherited", "data")):
                if isinstance(shown["id"], dict) and kind in shown["id"]:
                    by_kind[kind][shown["id"][kind]] = shown.get(property)
        inherited = list(by_kind["inherited"].values())
        return {"draft": self.value("draft", "data"), "entries": by_kind["setting"], "inherited": inherited}

    def restore(self, kept):
        self._screen["draft-kept"]["data"] = kept
        return self.fire("new_origins.restore")

    def _field(self, path):
        return self._screen[stringify_id({"setting": path})]

    def _call(self, callback, clicked):
        """Also forgets the fields of a part that is drawn anew, as a browser does."""
        before = dict(self._screen)
        text = super()._call(callback, clicked)
        reply = json.loads(text)
        drawn = {stringify_id(shown["id"]) for shown in renderer.components(reply)}
        gone = set()
        for region in drawn & {stringify_id({"inherited": name}) for name in ("main", "found")}:
            paths = before.get(region, {}).get("data", {})
            gone |= {stringify_id({kind: path}) for path in paths for kind in ("setting", "note")}
        self._screen = {id: shown for id, shown in self._screen.items() if id in drawn or id not in gone}
        return text
