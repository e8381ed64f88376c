"""Infers how to launch a compiled routine, by trying it.

No language declares which array is the output, or how many elements a block takes. Only launches
that a caller would write are tried, and one is taken only if it writes every output, each from that
element's own inputs. Anything else is an error, since its figures would be of our guess.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulpwatch.kernels import watching
from ulpwatch.reference.errors import MisalignedError, RefusedError, SubjectError, UnconfirmedError
from ulpwatch.reference.formats import Format, widen
from ulpwatch.reference.forms import Function
from ulpwatch.subjects.abi import roles, signatures
from ulpwatch.subjects.abi.arrays import SIZE
from ulpwatch.subjects.abi.flat_trial import FlatTrial, Inferred
from ulpwatch.subjects.abi.launch import CompiledRoutine, Launch
from ulpwatch.subjects.abi.matrix_trial import MatrixTrial
from ulpwatch.subjects.base import MOST_MULTIPLE, Placement, Spec

_VECTOR = 16  # bytes


def infer(
    routine: CompiledRoutine, spec: Spec, given: Sequence[str], function: Function, fmt: Format
) -> Inferred:
    """`given` has each parameter's role, or `?` for one that is left to us."""
    if (spec.grid or spec.block) and not routine.has_grid:
        raise SubjectError(f"{spec.name} is no kernel, so it takes no grid and no block.")
    is_guess = "?" in given
    with watching.logging_to(watching.LaunchLog()):
        listed = (
            list(roles.candidates(routine, given, spec, function, fmt)) if is_guess else [given]
        )
    blocks = (spec.block,) if spec.block else routine.blocks
    declared = not is_guess and (not routine.has_grid or bool(spec.grid and len(blocks) == 1))
    fitting, failures = list[Inferred](), list[SubjectError]()
    for block in blocks:
        for each in listed:
            launch = Launch(routine, each, fmt, function.output(fmt), str(block), spec.grid or "1")
            try:
                found = _tried(launch, spec, function, is_guess, declared)
            except SubjectError as error:
                failures.append(error)
                continue
            facts = found.facts | ({"block": str(block)} if len(blocks) > 1 else {})
            facts |= {"signature": ",".join(each)} if is_guess else {}
            fitting.append(found._replace(facts=facts))
            if not found.is_flawed:
                return fitting[-1]
            break
    if fitting:  # no block size avoids the flaw, so it is the kernel's. The probes will find it.
        return fitting[0]
    if declared:
        raise failures[0]
    cause = failures[0] if failures else "No usual layout has such parameters."
    raise UnconfirmedError(
        f"Its launch could not be confirmed. {cause} {what_to_declare(spec, routine)}"
    )


def what_to_declare(spec: Spec, routine: CompiledRoutine | None = None) -> str:
    """Only what the user has not declared yet."""
    advice = []
    if not spec.signature or signatures.declares(spec, "?"):
        advice += [signatures.advice(routine.parameters) if routine else "Give a --signature."]
    launch = [f"--{name}" for name in ("grid", "block") if not getattr(spec, name)]
    if launch and (routine.has_grid if routine else spec.kind != "c:"):
        advice += [
            (f"Declare its launch with {' and '.join(launch)}, as in --grid n/256 --block 256.")
        ]
    return " ".join(advice)


def _tried(
    launch: Launch, spec: Spec, function: Function, is_guess: bool, declared: bool
) -> Inferred:
    sizes = list(filter(None, map(signatures.size, launch.roles)))
    least = math.lcm(*(each.divisor for each in sizes))
    launch = replace(launch, multiple=math.lcm(spec.multiple or 1, least))
    is_matrix = launch.takes_matrices
    if (
        is_matrix
        and all(each.of != "cols" for each in sizes)
        and not {"n", "rows"} <= {*launch.roles}
    ):
        if not spec.multiple:
            raise UnconfirmedError("It is not told `cols`, so give its columns as --multiple.")
        launch = replace(launch, widest=spec.multiple)
    # A size that it refuses outright, by an assertion or a fault, is one that it is never given.
    finds_multiple = not spec.multiple and (not launch.routine.has_grid or (is_guess and is_matrix))
    log = watching.LaunchLog()
    with watching.logging_to(log):
        if finds_multiple and not launch.routine.has_grid:
            launch = _with_multiple(launch, function)
        try:
            if is_matrix:
                found = MatrixTrial(launch, function, is_guess).fit(spec.grid, declared)
            else:
                found = FlatTrial(launch, function, log).fit(spec.grid, declared, is_guess)
        except SubjectError as error:
            raise (SubjectError(f"{error} {log.stray}") if log.stray else error) from None
        launch = found.launch
        if is_guess and launch.adds and not _only_adds(launch, function):
            raise SubjectError("In a trial it read its output's array, as if that held an input.")
        if finds_multiple and launch.routine.has_grid:
            launch = _with_multiple(launch, function)
    if finds_multiple and launch.multiple > least:
        aligned = spec.aligned or min(launch.multiple * launch.fmt.bits // 8, _VECTOR)
        facts = {"multiple": str(launch.multiple)} | (
            {} if spec.aligned else {"aligned": str(aligned)}
        )
        return found._replace(launch=launch, facts=found.facts | facts)
    return found


def _only_adds(launch: Launch, function: Function) -> bool:
    """Whether what its output held is simply added to, as far as rounding lets that be seen."""
    memory, x = launch.routine.memory(launch.fmt, launch.out), np.resize(roles.POINTS, SIZE)
    trial = replace(launch, adds=False, least_room=roles.ROOM)
    inputs = [memory.put(launch.fmt.narrow(x)) for _ in function.arguments]
    plain, *moved = (
        widen(memory.output(trial.placed(Placement(held))(*inputs))) for held in (-0.0, -6.0, 6.0)
    )
    gaps = abs(np.array(moved) - plain - [[-6], [6]])
    return not (gaps > 1 + abs(plain) / 4).mean() > 0.25


def _with_multiple(launch: Launch, function: Function) -> Launch:
    """With the least power of two whose odd multiples it neither refuses nor faults on."""
    if not (launch.routine.checks_accesses or launch.routine.gpu is not None):
        return launch  # the host's own code cannot refuse and go on
    memory, refusals = launch.routine.memory(launch.fmt), list[SubjectError]()
    for power in (1 << k for k in range(MOST_MULTIPLE.bit_length())):
        multiple = math.lcm(power, launch.multiple)
        trial = replace(launch, multiple=multiple, least_room=roles.ROOM)
        columns = 33 * multiple if multiple < 64 else multiple
        x = launch.fmt.narrow(np.resize(roles.POINTS, 3 * columns))
        try:
            trial.placed(Placement(columns=columns))(*(memory.put(x) for _ in function.arguments))
        except (RefusedError, MisalignedError) as error:
            refusals.append(error)
        else:
            return replace(launch, multiple=multiple)
    raise SubjectError(f"{refusals[0]} If it takes some sizes only, give --multiple.")
