"""One kernel of all the configurations that `triton.autotune` lists, each with its own launch."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import SubjectError, UnconfirmedError, UnsupportedError
from ulpwatch.subjects.base import Kernel, Placement, RuntimeInfo, Spec, sha256_of
from ulpwatch.subjects.languages.triton import sessions

Configuration = dict[str, Any]


def combined(
    spec: Spec,
    name: str,
    configurations: Sequence[Configuration],
    build: Callable[[Configuration], Kernel],
) -> Kernel:
    _refuse_one_launch_for_all(spec, configurations)
    built, dropped = [], []
    for each in configurations:
        try:
            built.append((each, build(each)))
        except (SubjectError, UnsupportedError) as error:
            if sessions.is_never_chosen(error):
                dropped.append(error)
                continue
            if type(error) in (SubjectError, UnconfirmedError):
                error.args = (f"With {sessions.spelt(each)}: {error}",)
            raise
    if not built:
        raise dropped[0]

    def run(placement: Placement, *inputs: Any) -> Any:
        configuration, kernel = watching.in_turn(built)[0]
        sessions.note_configuration(name, configuration)
        return (kernel.placed(placement) if kernel.placed else kernel.run)(*inputs)

    return replace(
        built[0][1],
        run=partial(run, Placement()),
        placed=lambda placement: partial(run, placement),
        runtime=_of_all([kernel.runtime for _, kernel in built]),
        autotuned=True,
    )


def _refuse_one_launch_for_all(spec: Spec, configurations: Sequence[Configuration]) -> None:
    first = configurations[0]
    varied = {k for each in configurations for k, value in each.items() if value != first.get(k)}
    sizes = sorted(k for k in varied if re.search("(?i)block|tile|size", k))
    open_ = [
        *(sizes if "/" in (spec.grid or "") else ()),
        *(varied & {"num_warps"} if spec.block else ()),
    ]
    if open_:
        raise UnconfirmedError(
            f"Its configurations differ in {' and '.join(open_)}, so one launch cannot suit them "
            f"all. Audit its wrapper as torch:FILE:NAME, or fix each: -D {open_[0]}=VALUE."
        )


def _of_all(runtimes: Sequence[RuntimeInfo]) -> RuntimeInfo:
    """It keeps the notes and the inferred facts that hold for every configuration."""
    first, codes = runtimes[0], [each.code_sha256 for each in runtimes]
    launches = (repr(each.inferred) for each in runtimes)
    whole = replace(
        first,
        notes=tuple(note for note in first.notes if all(note in each.notes for each in runtimes)),
        inferred={
            name: value
            for name, value in first.inferred.items()
            if all(each.inferred.get(name) == value for each in runtimes)
        },
        code_sha256=sha256_of(*codes, *launches) if all(codes) else None,
    )
    doubts = [doubt for each in runtimes for doubt in each.approximations]
    return whole if whole.fidelity == "native" else whole.emulating(doubts)
