"""A sweep's board in Chromium. It needs no websocket, so Django's own test server stands in for a whole stack."""

import pytest
from playwright.sync_api import expect

from apps.accounts.services import create_token
from apps.runs.models import Run
from rollhouse import Client
from tests.e2e.browser import chromium
from tests.support.sweeps import TAG, log_curve

pytestmark = [pytest.mark.e2e, pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")]
# By rate, where each seed's reward ends.
ENDS = {5e-5: [0.30, 0.34, 0.38], 1e-3: [0.70, 0.60, 0.65]}
DRAWN = "plot => plot.lines.map(({ run, curve }) => [run.name, curve.steps, curve.values, curve.stds])"
# One column of a canvas's pixels, near its right edge.
COLUMN = "canvas => [...canvas.getContext('2d').getImageData(canvas.width - 60, 0, 1, canvas.height).data]"


def bands_on(page):
    """Returns the first chart's bands as rows, once it is drawn."""
    chart = page.locator(f".ending [data-tag='{TAG}']")
    expect(chart.locator("output b")).to_have_text(["0.34", "0.65"])
    expect(chart).to_be_in_viewport(ratio=1)
    return [
        {"variant": name, "tag": TAG, "step": step, "mean": mean, "std": std, "runs": 3}
        for name, *points in chart.locator(".plot").evaluate(DRAWN)
        for step, mean, std in zip(*points, strict=True)
    ]


def stretches_of_band(page):
    """Counts the filled stretches, thicker than any line, that lie one above another near the chart's end."""
    alphas = page.locator(".ending canvas").evaluate(COLUMN)[3::4]
    column = "".join("#" if alpha else " " for alpha in alphas)
    return sum(len(stretch) > 10 for stretch in column.split())


def test_two_rates_by_three_seeds_give_one_chart_with_two_bands(live_server, client, operator, settings, tmp_path):
    settings.SHARE_URL = live_server.url
    notebook = Client(live_server.url, create_token(operator, "notebook")[1])
    sweep = notebook.start_sweep("rates", "smoke", {"optimizer.lr": list(ENDS)}, seeds=3)
    for run in Run.objects.all():
        end = ENDS[run.spec["optimizer"]["lr"]][run.spec["seed"]]
        log_curve(run, [end * step / 10 for step in range(1, 11)])
    link = notebook.post(f"sweeps/{sweep['id']}/shares/")
    notebook.download(f"runs/{link['runs'][0]}/html/", tmp_path / "saved.html", {"share": link["id"]})
    _, row = notebook.differences(sweep, TAG)
    client.force_login(operator)
    session = {"name": settings.SESSION_COOKIE_NAME, "value": client.session.session_key, "url": live_server.url}

    with chromium([live_server.url, "file:"], expected_errors=["404"]) as open_page:
        owner, public, saved = open_page(), open_page(viewport={"width": 360, "height": 900}), open_page()
        owner.context.add_cookies([session])
        owner.goto(f"{live_server.url}/compare")
        owner.get_by_role("link", name="rates").click()
        public.goto(link["url"])
        saved.goto((tmp_path / "saved.html").as_uri())
        for page in (owner, public, saved):
            assert bands_on(page) == notebook.bands(sweep, TAG)
            assert stretches_of_band(page) == 2
            expect(page.get_by_text(f"+0.3195% interval: +{row['low']:.3f} to +{row['high']:.3f}")).to_be_visible()
        assert public.evaluate("document.documentElement.scrollWidth") == 360

        expect(owner.get_by_role("row", name="optimizer.lr 5e-05 0.001")).to_be_visible()
        owner.get_by_label("Baseline").select_option("lr=0.001")
        expect(owner.get_by_text("Lower than the baseline.")).to_be_visible()
        notebook.delete(f"shares/{link['id']}/")
        expect(public.get_by_text("This page is no longer shared")).to_be_visible()
