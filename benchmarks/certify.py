"""Our one-input kernels on every input of every format up to float32, judged by our own auditor.

Exits 1 unless each has no misrounded result and no fault.
"""

import sys
import time
from tempfile import TemporaryDirectory

from ulpwatch import terminal
from ulpwatch.engine.audit import perform
from ulpwatch.engine.execution.settings import Settings
from ulpwatch.engine.model.job import Job
from ulpwatch.kernels import catalogue
from ulpwatch.reference import formats, functions


def main() -> int:
    job = Job.of(
        subjects=["ulpwatch"],
        functions=[name for name in catalogue.NAMES if functions.lookup(name).form.ordered],
        dtypes=[name for name, fmt in formats.FORMATS.items() if fmt.bits <= 32],
        sweep="exhaustive",
    )
    start = time.perf_counter()
    with TemporaryDirectory() as store, terminal.progress_bar() as progress:
        results = perform(job, Settings.of(store=store), progress).results
    failed = 0
    for result in results:
        whole = result.inputs == 2 ** formats.lookup(result.dtype).bits
        good = whole and result.misrounded == 0 and not result.faults
        failed += not good
        print(
            f"{result.function:15} {result.dtype:14} {result.inputs:13,} inputs, "
            f"{result.misrounded} misrounded, {sum(result.faults.values())} faults "
            f"({result.device}, {result.fidelity}){'' if good else ' FAILED'} {result.reason or ''}"
        )
    seconds = time.perf_counter() - start
    print(f"{len(results) - failed} of {len(results)} kernels certified in {seconds:.0f} s.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
