"""Runs a PTX kernel on the CPU, with the bits that a GPU would give.

`ptx.fusion` rewrites the kernel's arithmetic as ptxas builds it. `lowering` turns the result into
LLVM IR, by the rules in `instructions`, `memory` and `collectives`. LLVM compiles that for this
processor, and the code is cached. Threads run one after another, unless they wait for each other:
then `scheduler` runs them in turns.

Every access is checked. But a sweep repeats one launch on other data, and most accesses depend on
no data. So a launch that has been repeated often runs code that leaves those checks out.
"""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from ulpwatch.kernels import watching
from ulpwatch.kernels.emulator import compiling, contexts, layout, lowering
from ulpwatch.kernels.emulator.analysis import Analysis
from ulpwatch.kernels.emulator.arguments import Argument
from ulpwatch.kernels.emulator.contexts import DeviceVariables
from ulpwatch.kernels.emulator.faults import Describer
from ulpwatch.kernels.emulator.instructions import approximate, units
from ulpwatch.kernels.fidelity import Approximation
from ulpwatch.kernels.ptx import fusion, launches, parser
from ulpwatch.kernels.toolkit import Assembler
from ulpwatch.reference import cache as disk
from ulpwatch.reference.errors import OutOfBoundsError

_REPEATED_BYTES = 2**26  # of buffers, after which it pays to compile a kernel a second time
_MOST_REMEMBERED = 64
_LONG = 800  # instructions. Optimising takes 2 s for so many, and a minute for ten times as many.

_CONVERGENCE = Approximation("activemask.b32", "a GPU's lanes need not be together", 0.0)


class Emulated:
    def __init__(
        self,
        text: str,
        entry: str,
        assembler: Assembler = Assembler(),  # noqa: B008 (it is immutable)
        variables: DeviceVariables | None = None,
        interleaved: bool = False,
        one_of_many: bool = False,
    ) -> None:
        """Kernels that are given the same `variables` share the module's device memory.

        If it is `one_of_many` builds of a kernel, and long, it is not worth optimising.
        """
        self._module = parser.parse(text)
        routines, doubts = fusion.as_assembled(self._module, entry, assembler)
        self._analysis = analysis = Analysis(self._module, routines, interleaved)
        self._variables = variables or DeviceVariables(self._module)
        twin = partial(Emulated, text, entry, assembler, self._variables, True, one_of_many)
        length = sum(len(each.instructions) for each in routines.values())
        self._quick = one_of_many and length > _LONG
        self._interleaved = None if interleaved else cache(twin)
        self.approximations = [*approximate.estimated(analysis.opcodes), *doubts]
        self.approximations += (
            [_CONVERGENCE] if _CONVERGENCE.instruction in analysis.opcodes else []
        )
        for name in approximate.units_used(analysis.opcodes):
            units.link(name)
        sources = disk.module_digest(__name__), disk.source_digest(units.SEGMENTS)
        self._key = disk.digest(text, repr(routines), str(interleaved), *sources)
        self._engines: list[Any] = []  # they own the code
        self._checked = self._compiled(checked=True)
        self._sound: dict[object, Any] = {}  # launches that were checked, with each site's tag
        self._repeated_bytes = 0
        self._blank = lru_cache(_MOST_REMEMBERED)(partial(contexts.blank, analysis))

    def _compiled(self, checked: bool) -> list[Any]:
        key, analysis = disk.digest(self._key, str(checked)), self._analysis
        wide = not checked and analysis.suits_simd
        lower = partial(lowering.lower, self._module, analysis, checked)
        engine = compiling.load(key, lower, wide, self._quick)
        self._engines.append(engine)
        names = ("begin_block", "resume") if analysis.cooperative else ("launch",)
        return [layout.FUNCTION(engine.get_function_address(name)) for name in names]

    @cached_property
    def _unchecked(self) -> list[Any]:
        return self._compiled(checked=False)

    def launch(
        self,
        arguments: Sequence[Argument],
        grid: launches.GivenSizes = 1,
        block: launches.GivenSizes = 1,
        shared_bytes: int = 0,
        first_block: int = 0,
        follows_host_addresses: bool = False,
    ) -> None:
        """One thread suits a grid-stride loop best.

        `first_block` skips the blocks before it, to reach far indices without the memory for them.
        With `follows_host_addresses`, a pointer may also come as a number, as it must in a struct.
        """
        analysis, stuck = self._analysis, None
        shape, order = (
            (*launches.sizes(grid, block), shared_bytes, first_block),
            watching.current_order(),
        )
        launch = contexts.PreparedLaunch(
            analysis, self._blank(*shape, order), arguments, self._variables
        )
        key = shape, launch.as_the_kernel_sees_it
        if order == "interleaved" and self._interleaved:
            tags = self._sound.get(key)
            # If it reads nothing that it writes, interleaving would change nothing.
            if tags is None or analysis.reads_what_it_writes(tags):
                self._interleaved().launch(arguments, *shape, follows_host_addresses)
                return
        if follows_host_addresses:
            launch.follow_host_addresses()
        if analysis.cooperative:
            from ulpwatch.kernels.emulator import scheduler  # Numba is slow to import

            threads, (begin_block, resume) = launch.threads(), self._checked
            stuck = None if scheduler.run(begin_block, resume, launch.context, threads) else threads
        else:
            self._run_through(launch, key if order == "usual" else None)
        context = launch.context
        if context["fault"]:
            error = Describer(self._module, analysis, context).fault(launch.regions)
            is_complete = stuck is None and context["strays"] < layout.MOST_STRAYS
            if not (isinstance(error, OutOfBoundsError) and is_complete and watching.note(error)):
                raise error
        elif stuck is not None:
            raise Describer(self._module, analysis, context).deadlock(stuck)

    def _run_through(self, launch: contexts.PreparedLaunch, key: object) -> None:
        context, tags = launch.context, self._sound.get(key)
        self._repeated_bytes += 0 if tags is None else sum(each.size for each in launch.regions)
        if tags is not None and self._repeated_bytes >= _REPEATED_BYTES:
            context["site_to_host"] = context["regions"]["to_host"][tags]
            self._unchecked[0](launch.address, 0)
            return
        self._checked[0](launch.address, 0)
        if tags is not None or context["fault"] or context["mappings"] or key is None:
            return
        tags, every = context["any_tag"].tolist(), context["every_tag"].tolist()
        if any(tags) and all(b in (a, -1) for a, b in zip(tags, every, strict=True)):
            self._sound = {} if len(self._sound) == _MOST_REMEMBERED else self._sound
            self._sound[key] = tags
