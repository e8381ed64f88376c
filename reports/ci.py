"""A verdict as Markdown and as JUnit XML. Users' text stays text in both."""

import re
from xml.etree import ElementTree

from ulpwatch.engine.gate.verdict import CaseVerdict, Verdict
from ulpwatch.reports import verdicts

_MOST_CASES, _MOST_ROWS, _MOST_CHARACTERS = 8, 5, 30_000  # GitHub takes 65,536 in a comment
_TITLES = {"pass": "passed", "fail": "failed", "error": "could not judge"}
_NOT_XML = re.compile("[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def markdown(verdict: Verdict, headline: str) -> str:
    parts = [f"### ulpwatch: {_TITLES[verdict.status]}", _block(headline)]
    moved = [case for case in verdict.cases if case.status != "same" or case.reason]
    shown = 0
    for part in map(_case, moved[:_MOST_CASES]):
        if sum(map(len, parts)) + len(part) > _MOST_CHARACTERS:
            break
        parts.append(part)
        shown += 1
    if len(moved) > shown:
        parts.append(f"{len(moved) - shown} more cases are in the full report.")
    covered = [f"{case.name}: {case.covered}" for case in verdict.cases if case.covered]
    if covered:
        listed = _block("\n".join(covered), _MOST_CHARACTERS // 2)
        parts.append(
            f"<details><summary>What the passes covered</summary>\n\n{listed}\n\n</details>"
        )
    return "\n\n".join(parts) + "\n"


def _case(case: CaseVerdict) -> str:
    place = f" on {_code(case.place)}" if case.device else ""
    parts = [f"**{case.status}** {_code(case.name)}{place}"]
    shown, more = verdicts.digest(case, _MOST_ROWS)
    if shown:
        rows = [["", *verdicts.COLUMNS], ["---"] * (1 + len(verdicts.COLUMNS))]
        rows += [
            [each.direction, *(_code(cell).replace("|", r"\|") for cell in verdicts.cells(each))]
            for each in shown
        ]
        parts += ["\n".join(f"| {' | '.join(row)} |" for row in rows), more]
    lines = [case.reason or "", *verdicts.advice(case)]
    return "\n\n".join(filter(None, [*parts, _block("\n".join(filter(None, lines)))]))


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    text = " ".join(_NOT_XML.sub("?", text[:300]).split())
    return text and f"{_fence(text, 1)} {text} {_fence(text, 1)}"


def _block(text: str, most: int = 2000) -> str:
    text = _NOT_XML.sub("?", text[:most])
    return text and f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def junit(verdict: Verdict) -> str:
    suite = ElementTree.Element("testsuite", name="ulpwatch")

    def add(group: str, name: str, tag: str | None, text: str) -> None:
        group, name, text = (_NOT_XML.sub("?", each) for each in (group, name, text))
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        if tag:
            ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
        elif text:
            ElementTree.SubElement(case, "system-out").text = text

    if verdict.problem:
        add("ulpwatch", "gate", "error", verdict.problem)
    tags = {"worse": "failure", "unjudged": "error", "skipped": "skipped"}
    for case in verdict.cases:
        name = f"{case.function} {case.key.dtypes}"
        add(case.subject, name, tags.get(case.status), verdicts.text(case))
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for name, path in (counted | {"skipped": "*/skipped"}).items():
        suite.set(name, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
