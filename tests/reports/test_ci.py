"""Users' text stays text in what CI shows."""

from xml.etree import ElementTree

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ulpwatch.engine.gate.verdict import CaseVerdict, Change, Verdict
from ulpwatch.reports import ci, verdicts

PIECES = [
    "`",
    "```",
    "|",
    "\\",
    "\n",
    "\r",
    "\0",
    "\x1b",
    " ",
    "<img src=x>",
    "[a](b)",
    "]]>",
    "# a",
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


def failing(text, count=1):
    change = Change(direction="worse", what="approximation", where=text, after=text, command=text)
    names = {"subject": text, "function": text, "dtype": "float32", "device": text}
    case = CaseVerdict(**names, status="worse", reason=text, changes=[change], environment=[text])
    return Verdict(baseline=text, cases=[case] * count)


@given(TEXTS)
@example("a\\|<img src=x>|b")
def test_markdown(text):
    verdict = failing(text)
    html = MarkdownIt().enable("table").render(ci.markdown(verdict, verdicts.headline(verdict)))
    tags = {element.tag for element in ElementTree.fromstring(f"<p>{html}</p>").iter()}
    assert tags <= {"p", "h3", "pre", "code", "strong", "table", "thead", "tbody", "tr", "th", "td"}


@given(TEXTS)
def test_junit(text):
    root = ElementTree.fromstring(ci.junit(failing(text)))
    assert [each.tag for each in root.iter()] == ["testsuites", "testsuite", "testcase", "failure"]


def test_a_comment_stays_short():
    text = ci.markdown(failing("long " * 5000, 1000), "Failed")
    assert len(text) < 32_000
    assert "more cases are in the full report" in text
