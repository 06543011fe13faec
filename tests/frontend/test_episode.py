from dash import html

from frontend import episode
from runtime.media.marks import Mark
from runtime.trajectory import Call, Context, Hit, Segment

OUTPUT = "".join(f"line {number}\n" for number in range(100))


def parts(component, kind):
    return [part for part in html.Div(component)._traverse() if isinstance(part, kind)]


def text_of(component):
    return "".join(c if isinstance(c, str) else c.children for p in parts(component, html.P) for c in p.children)


def test_long_output_and_reasoning_are_folded_and_nothing_is_lost():
    tool, model = Segment("tool", OUTPUT, []), Segment("assistant", "<think>Hm.</think>Done.", [], sampled=True)
    for segment, hidden in ((tool, OUTPUT[35:-40]), (model, "<think>Hm.</think>")):
        (fold,) = parts(drawn := episode.turn(segment, []), html.Details)
        assert (text_of(drawn), text_of(fold), fold.open) == (segment.text, hidden, False)


def test_a_hit_is_never_folded_away():
    drawn = episode.turn(Segment("tool", OUTPUT, []), [("leak", Hit(0, 0, (28, 42)))])
    assert [mark.children for mark in parts(drawn, html.Mark)] == ["line 4\n", "line 5\n"]
    assert parts(drawn, html.Details)[0].open


def test_an_image_is_never_folded_away_or_cut_by_a_hit():
    mark = Mark(f"{'a' * 32}.png")
    text = f"{OUTPUT}{mark}{OUTPUT}"
    hit = Hit(0, 0, (len(OUTPUT) - 3, len(OUTPUT) + 9))
    for hits in ([], [("leak", hit)]):
        drawn = episode.turn(Segment("tool", text, []), hits, {mark.name: "/here"})
        assert ([image.src for image in parts(drawn, html.Img)], parts(drawn, html.Details)[0].open) == (
            ["/here"],
            True,
        )
        assert "aaa" not in str(drawn)


def test_each_context_says_why_it_was_opened_and_a_blocked_call_is_marked():
    turn = Segment("assistant", "x", [1], sampled=True, calls=[Call("bash", {"command": "git log"}, blocked=True)])
    drawn = episode.contexts([Context([turn]), Context([], cause="compaction")], [1, 0], [])
    spans = [span.children for span in parts(drawn, html.Span)]
    assert {"blocked by the guard", "after a compaction · 0 model turns · 0 tokens"} <= set(spans)


def test_a_thought_that_never_closes_is_said_to_have_no_reply():
    drawn = episode.turn(Segment("assistant", "<think>perhaps 42", [], sampled=True), [])
    assert "There is no reply" in parts(drawn, html.Summary)[0].children


def test_what_the_grader_said_is_shown_as_text():
    drawn = episode.grader_details("FAILED test_<b>total</b>", {"format": 1.0})
    assert [part.children for part in parts(drawn, html.Pre)] == ["FAILED test_<b>total</b>"]
    assert "format 1" in [part.children for part in parts(drawn, html.Small)]
    assert episode.grader_details("", {}) is None
