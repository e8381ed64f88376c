"""Where each view is: on the server, or inside a one-file report. None where it is not."""

from base64 import b64encode
from urllib.parse import urlencode

from ulpwatch.engine.storage.store import TABLES, Run
from ulpwatch.reports import spreadsheet

PARQUET = "application/vnd.apache.parquet"


class Served:
    live = True

    def run(self, run: str) -> str | None:
        return f"/runs/{run}"

    def case(self, run: str, number: int) -> str | None:
        return f"/runs/{run}/cases/{number}"

    def compare(self, baseline: str, run: str, number: int | None = None) -> str | None:
        query = {"baseline": baseline, "run": run} | ({} if number is None else {"case": number})
        return f"/compare?{urlencode(query)}"

    def trend(self, series: str) -> str | None:
        return f"/trends/{series}"

    def downloads(self, run: Run) -> dict[str, str]:
        names = (f"{table}.{form}" for table in TABLES for form in ("parquet", "csv"))
        return {name: f"/api/v1/runs/{run.id}/{name}" for name in names}


class Embedded(Served):
    live = False

    def __init__(self, run: str | None, baseline: str | None, trends: set[str]) -> None:
        self._run, self._baseline, self._trends = run, baseline, trends

    def run(self, run: str) -> str | None:
        return "#run" if run == self._run else None

    def case(self, run: str, number: int) -> str | None:
        return f"#case-{number}" if run == self._run else None

    def compare(self, baseline: str, run: str, number: int | None = None) -> str | None:
        return "#compare" if (baseline, run) == (self._baseline, self._run) else None

    def trend(self, series: str) -> str | None:
        return f"#trend-{series}" if series in self._trends else None

    def downloads(self, run: Run) -> dict[str, str]:
        files = {f"{table}.parquet": (PARQUET, run.parquet(table)) for table in TABLES}
        files |= {
            f"{t}.csv": ("text/csv", spreadsheet.csv(run, t).encode())
            for t in ("summary", "regions", "worst")
        }
        return {
            name: f"data:{kind};base64,{b64encode(data).decode()}"
            for name, (kind, data) in sorted(files.items())
        }
