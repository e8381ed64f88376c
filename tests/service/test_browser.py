"""The pages in headless Chromium."""

import os
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import ulpwatch
from tests.helpers import cli, copied
from tests.service.conftest import LONG, TOKEN, serving, submit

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
            lambda url: urlsplit(url).hostname not in ("127.0.0.1", None),
            lambda route: trouble.append(route.request),
        )
        yield page
        browser.close()
    # A test's server ends before its page does.
    assert [each for each in trouble if "ERR_CONNECTION_REFUSED" not in str(each)] == []


@pytest.fixture
def history(store, good_and_bad):
    """Five commits, of which the third brings a regression."""
    return [
        copied(good_and_bad[day >= 3], store, day, branch="main", commit=f"commit{day}")
        for day in range(1, 6)
    ]


def peaks(page):
    expect(page.locator(".plot:visible .legendtext").first).to_be_visible()
    lines = "plot => plot.data.filter(t => t.line).map(t => Math.max(...t.y))"
    return page.locator(".plot:visible").evaluate(lines)


@pytest.mark.slow
def test_the_first_audit_appears_by_itself(page, store):
    with serving(store, "--first-audit") as client:
        page.goto(str(client.base_url))
        expect(page.get_by_role("progressbar")).to_be_visible()
        cells = page.locator(".matrix td")
        expect(cells).to_have_count(24, timeout=280_000)
        expect(cells.first).to_contain_text("0 misrounded")


@pytest.mark.slow
def test_the_form_takes_forms_parameters_and_an_output_dtype(page, store):
    with serving(store) as client:
        page.goto(str(client.base_url))
        for name in ("ulpwatch", "float32", "F", "F_mul_backward"):
            page.get_by_role("checkbox", name=name, exact=True).click()
        page.get_by_label("More functions").fill("softplus(beta=2, threshold=20), swiglu")
        page.get_by_label("Output dtype").select_option("float8_e5m2")
        page.get_by_label("Range").fill("1:2")
        page.get_by_role("button", name="Start").click()
        cells = page.locator(".matrix td a")
        expect(cells).to_have_count(3, timeout=200_000)
        names = ["gelu_mul_backward", "softplus(beta=2, threshold=20)", "silu_mul"]
        expect(page.locator("th[scope=rowgroup]")).to_have_text(names)
        cells.first.click()
        expect(page.locator("h1")).to_have_text("torch gelu_mul_backward bfloat16 to float8_e5m2")
        expect(page.get_by_text("F'(x) x2 x3, where F(x) is x Phi(x)")).to_be_visible()
        assert len(peaks(page)) == 1


@pytest.mark.slow
def test_from_the_form_to_a_case_by_keyboard_and_with_a_token(page, store):
    with serving(store, token=TOKEN) as client:
        page.goto(str(client.base_url.copy_with(username="me", password=TOKEN)))
        expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
        page.get_by_role("checkbox", name="bfloat16").press("Space")
        page.get_by_label("Commit label").fill("abc123")
        page.keyboard.press("Enter")
        expect(page.get_by_role("progressbar")).to_be_visible()
        cells = page.locator(".matrix td a")
        expect(cells).to_have_count(2, timeout=200_000)

        cells.nth(1).press("Enter")
        expect(page.locator("h1")).to_have_text("torch gelu float32")
        expect(page.locator(".legendtext")).to_have_text(["torch", "ulpwatch"])
        ours, torch = client.get("/api/v1/runs/latest").json()["results"]
        assert peaks(page) == [torch["max_ulp"], ours["max_ulp"]]
        expect(page.get_by_role("cell", name="false_zero")).to_be_visible()
        page.get_by_label("absolute").press("Space")
        page.reload()
        assert peaks(page)[0] == torch["max_abs"]

        submit(client, LONG)
        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name="libm on erfc").click()
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("It stored no run")).to_be_visible(timeout=30_000)
        page.goto(f"{client.base_url}/docs")
        expect(page.get_by_text("/api/v1/jobs/{job_id}").first).to_be_visible(timeout=30_000)


def test_from_a_trend_to_its_comparison(page, store, history):
    with serving(store) as client:
        page.goto(f"{client.base_url}/trends")
        expect(page.locator("tbody tr")).to_contain_text("worse since commit3")
        page.locator("tbody a").first.click()
        expect(page.locator(".legendtext")).to_have_text(["all inputs", "+[2^0, 2^1)", "worse"])
        trend, marker = page.url, page.locator(".subplot.xy2 .point").bounding_box()
        page.mouse.move(x := marker["x"] + marker["width"] / 2, y := marker["y"] + 6)
        expect(page.locator(".hovertext")).to_contain_text("commit3")
        page.mouse.click(x, y)
        expect(page).to_have_url(re.compile(f"baseline={history[1]}&run={history[2]}"))
        expect(page.locator("tbody tr").first).to_contain_text("+[2^0, 2^1)")
        expect(page.locator(".legendtext")).to_have_text(["after", "before"])

        page.set_viewport_size({"width": 360, "height": 700})
        page.emulate_media(color_scheme="dark")
        paths = ("", "leaderboard", "trends", "compare", "runs/latest", "runs/latest/cases/0")
        for address in (
            page.url,
            f"{trend}?by=version",
            *(f"{client.base_url}/{p}" for p in paths),
        ):
            assert page.goto(address).ok
            assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_report_works_from_a_file(page, history, tmp_path):
    file = tmp_path / "report.html"
    assert cli("report", history[2], "--baseline", history[1], "--output", file).returncode == 0
    page.goto(file.as_uri())
    expect(page.locator(".legendtext:visible")).to_have_text(["after", "before"])
    page.get_by_role("link", name="python:kernel").first.click()
    expect(page.locator("h1:visible")).to_have_text("python:kernel gelu_tanh float32")
    assert peaks(page) == [ulpwatch.load_run(history[2]).results[0].max_ulp]
    page.get_by_role("link", name="Trend").first.click()
    expect(page.locator(".legendtext:visible")).to_contain_text(["+[2^0, 2^1)"])
    addresses = page.locator("a").evaluate_all("links => links.map(a => a.getAttribute('href'))")
    assert all(each.startswith(("#", "data:")) for each in addresses)
    page.get_by_role("link", name="Run", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="worst.parquet").click()
    assert pd.read_parquet(download.value.path()).equals(ulpwatch.load_run(history[2]).worst)


@pytest.mark.slow
def test_users_text_stays_text(page, store, tmp_path):
    markup = "<!--<script></script><img src=x><i>it"

    def named(x, x2):
        return np.maximum(x + x2, 0)

    def fails(x, x2):
        raise ValueError(markup)

    named.__name__ = markup
    run = ulpwatch.audit([named, fails], "add_gelu", "f32", range="1:1.5")
    for day in (1, 2):
        last = copied(run, store, day, **dict.fromkeys((markup, "branch", "commit"), markup))
    cli("report", last, "--baseline", run.id, "-o", tmp_path / "report.html")
    with serving(store) as client:
        page.goto(f"{client.base_url}/runs/{last}")
        expect(page.locator(".label").first).to_have_text(f"{markup}={markup}")
        expect(page.locator(".legendtext")).to_have_text([f"python:{markup}"])
        expect(page.locator("p.finding.error")).to_contain_text(markup)
        trend = re.search(r"trends/\w+", client.get("/trends").text)[0]
        paths = [f"?q={markup}", "leaderboard", "trends", trend, "compare"]
        paths += [f"compare?baseline={run.id}&run={last}&case=0", f"runs/{last}/cases/1"]
        for address in (
            *(f"{client.base_url}/{p}" for p in paths),
            f"file://{tmp_path}/report.html",
        ):
            page.goto(address)
            assert markup[:30] in page.locator("body").text_content()
            assert page.locator("img, i").count() == 0


@pytest.mark.slow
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
        expect(page.locator("h1")).to_have_text("c:a.c:f f.py:same float32")
        expect(page.locator(".brief code")).to_contain_text("--subject c:a.c:f --flag=-DK=2)")
