"""What the kernels cost on a GPU, read from their sm_90 disassembly. Needs no GPU.

The common path is the cheapest trip round the loop that holds the 16-byte store: the one on which
no lane calls the careful path. The budget is what an H100 has time for at 3 TB/s, from its data
sheet: 89 instructions for a float32 element, 44 of them FP64, and half that for a 16-bit one.
"""

import heapq
import re
import subprocess
import sys
from importlib import metadata
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from ulpwatch.kernels import catalogue
from ulpwatch.reference.formats import FORMATS, Format

BUDGETS = {32: (89, 44), 16: (44, 0)}  # all and FP64; 16-bit kernels are to use none
_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+\s+)?([\w.]+)([^;]*);")


class Cost(NamedTuple):
    registers: int
    local_bytes: int  # stack, spills included
    load_bits: int
    instructions: float  # for one element
    fp64: float


def cost(name: str, fmt: Format, architecture: str = "sm_90") -> Cost:
    with NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(catalogue.program(name, fmt).code(architecture))
        cubin.flush()
        usage, listing = (_cuobjdump(option, cubin.name) for option in ("-res-usage", "-sass"))
    used = {key: int(value) for key, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    path, lanes = _common_path(listing), 128 // fmt.bits
    return Cost(
        used["REG"],
        used["STACK"] + used["LOCAL"],
        min(128 if ".128" in opcode else 32 for opcode in path if opcode.startswith("LDG")),
        len(path) / lanes,
        sum(bool(re.match(r"D(FMA|ADD|MUL|SETP|MNMX)|.*F64", op)) for op in path) / lanes,
    )


def _cuobjdump(*arguments: str) -> str:
    files = metadata.files("nvidia-cuda-cuobjdump") or []
    tool = next(file.locate() for file in files if file.name == "cuobjdump")
    return subprocess.run([tool, *arguments], check=True, capture_output=True, text=True).stdout


def _common_path(listing: str) -> list[str]:
    code = {int(at, 16): rest for at, *rest in _LINE.findall(listing)}
    start = next(at for at, (_, opcode, _) in code.items() if re.match(r"STG.*\.128", opcode))
    queue, seen = [(0, start, [])], set()
    while True:
        length, at, path = heapq.heappop(queue)
        if at == start and path:
            return path
        if at in seen or at not in code:
            continue
        seen.add(at)
        guard, opcode, operands = code[at]
        following = [at + 16] if guard or not re.match("BRA|EXIT|RET", opcode) else []
        if opcode.startswith("BRA"):
            following += [int(re.findall(r"0x[0-9a-f]+", operands)[-1], 16)]
            following += [at + 16] if "P" in operands else []
        for target in following:
            heapq.heappush(queue, (length + 1, target, [*path, opcode]))


def main() -> int:
    print("kernel          dtype          registers  local  load  instructions  FP64  budget")
    missed = 0
    for name in catalogue.NAMES:
        for fmt in FORMATS.values():
            for architecture in ("sm_80", "sm_120"):
                catalogue.program(name, fmt).code(architecture)
            found, budget = cost(name, fmt), BUDGETS.get(fmt.bits)
            met = found.local_bytes == 0 and found.load_bits == 128
            if budget:
                met &= found.instructions <= budget[0] and found.fp64 <= budget[1]
            missed += not met
            # float64 is one call of the accurate path, whose length the loop does not show.
            counts = f"{found.instructions:12.1f} {found.fp64:5.1f}" if fmt.bits < 64 else "-"
            allowed = "{}, {}".format(*budget) if budget else "-"
            print(
                f"{name:15} {fmt.name:14} {found.registers:9} {found.local_bytes:6} "
                f"{found.load_bits:5}  {counts:>18}  {allowed:7}{'' if met else 'MISSED'}"
            )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
