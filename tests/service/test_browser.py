"""The pages in headless Chromium."""

import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import ulpwatch
from tests.helpers import cli
from tests.service.conftest import serving

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("CI")), reason="needs Chromium on PATH"
)


@pytest.fixture
def page():
    """Fails the test on any console error, and on any request that leaves the server."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, trouble = browser.new_page(), []
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.route(
            lambda url: "//127.0.0.1:" not in url, lambda route: trouble.append(route.request)
        )
        yield page
        browser.close()
    assert trouble == []


def test_from_an_empty_store_to_a_chart(page, store):
    with serving(store, "--first-audit") as client:
        page.goto(str(client.base_url))
        expect(page.get_by_role("progressbar")).to_be_visible()
        cells = page.locator(".matrix td")
        expect(cells).to_have_count(24, timeout=280_000)  # the page reloads itself
        expect(cells.first).to_contain_text("0 misrounded")

        cells.nth(6).click()
        expect(page.locator("#detail h2")).to_contain_text("gelu in float32")
        expect(page.locator("#chart .legendtext")).to_have_text(["ulpwatch", "torch"])
        peaks = page.evaluate("chart.data.filter(t => t.line).map(t => Math.max(...t.y))")
        results = client.get(f"/api/v1/runs/{page.url.split('/')[-1].split('?')[0]}").json()[
            "results"
        ]
        assert peaks == [results[2]["max_ulp"], results[14]["max_ulp"]]
        expect(page.get_by_role("cell", name="false_zero")).to_be_visible()

        page.get_by_role("link", name="API").click()
        expect(page.get_by_text("/api/v1/jobs/{job_id}").first).to_be_visible()


def test_users_text_stays_text(page, store):
    markup = "</script><img src=x><b>bold</b>"

    def named(x, x2):
        return np.maximum(x + x2, 0)

    def fails(x, x2):
        raise ValueError(markup)

    named.__name__ = markup
    run = ulpwatch.audit([named, fails], "add_gelu", "f32", range="1:1.5", labels={markup: markup})
    with serving(store) as client:
        page.goto(str(client.base_url))
        expect(page.locator(".label").first).to_have_text(f"{markup}={markup}")
        page.get_by_role("link", name=run.id).first.click()
        expect(page.locator("#chart .legendtext")).to_have_text([f"python:{markup}"])
        expect(page.locator("p.finding.error")).to_contain_text(markup)
        assert page.locator("img").count() == 0


def test_a_suites_page_runs_none_of_its_files(page, store, tmp_path):
    (tmp_path / "f.py").write_text("def same(x): return x")
    (tmp_path / "a.c").write_text("float f(float x) { return K * x; }")
    (tmp_path / "a.toml").write_text(
        """case = [
        {subject="libm", function="erf", dtype="f64", range="0:0"},
        {subject="c:a.c:f", function="f.py:same", dtype="f32", range="1:1", flags="-DK=2"},
        ]"""
    )
    assert cli("audit", "--suite", tmp_path / "a.toml").returncode == 0
    (tmp_path / "f.py").write_text("raise SystemExit")
    with serving(store) as client:
        page.goto(str(client.base_url))
        cells = page.locator(".matrix td")
        expect(cells).to_have_text(["", re.compile("0 misrounded"), re.compile("8.389e6"), ""])
        cells.nth(2).click()
        expect(page.locator("#detail h2")).to_contain_text("f.py:same in float32")
        expect(page.locator("#detail pre")).to_contain_text("--subject c:a.c:f --flag=-DK=2)")
