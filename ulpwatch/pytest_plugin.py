"""Runs a suite's cases as test items. pytest loads this in every project, so it imports late."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ulpwatch.engine.gate.checks import Check
    from ulpwatch.engine.gate.verdict import CaseVerdict


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ulpwatch")
    group.addoption("--ulpwatch", action="store_true", help="gate each ulpwatch.toml that is found")
    group.addoption("--ulpwatch-device", metavar="DEVICE", help="cpu or cuda[:N]")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_suite = file_path.suffix == ".toml" and "ulpwatch" in file_path.stem
    if is_suite and (parent.config.option.ulpwatch or parent.session.isinitpath(file_path)):
        return SuiteFile.from_parent(parent, path=file_path)
    return None


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from ulpwatch.engine.execution.settings import Settings
        from ulpwatch.engine.gate import baseline, compare, gating, suite
        from ulpwatch.reference.errors import UlpwatchError

        try:
            checks = suite.load(self.path, self.config.option.ulpwatch_device)
            known, settings = baseline.read(gating.beside(self.path)), Settings.of()
        except UlpwatchError as error:
            raise self.CollectError(str(error)) from None

        def judge(check: "Check") -> "CaseVerdict":
            return next(iter(gating.Gate(settings).judge([check], known).values()))

        items: dict[str, Any] = {
            "-".join(filter(None, c.case.key)): partial(judge, c) for c in checks
        }
        gone = compare.vanished(known, {check.case.key for check in checks})
        items |= {"-".join(filter(None, each.key)): each.model_copy for each in gone}
        return (CaseItem.from_parent(self, name=name, judge=it) for name, it in items.items())


class CaseItem(pytest.Item):
    def __init__(self, *, judge: Callable[[], "CaseVerdict"], **options: Any) -> None:
        super().__init__(**options)
        self._judge = judge

    def runtest(self) -> None:
        from ulpwatch.reports import verdicts

        case = self._judge()
        self.add_report_section("call", "ulpwatch", verdicts.text(case))
        if case.status == "same" and case.needs_update:
            self.warn(pytest.PytestWarning(case.reason))
        if case.status == "skipped":
            pytest.skip(case.reason or "")
        if case.status in ("worse", "unjudged"):
            pytest.fail(f"{case.name}: {case.status}\n{verdicts.text(case)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
