"""A PTX module as LLVM IR: registers, memory, branches and calls, and a loop over the threads.

Registers hold plain bits. Every routine takes a pointer to the thread's state and one to each of
its parameters. Threads run one after another, so barriers and shared memory are refused.
"""

import re
from collections import ChainMap
from typing import Any, NamedTuple

from llvmlite import ir

from ulpwatch.kernels.emulator import floats, integers, modelling, ptx, rules  # noqa: F401 (rules)
from ulpwatch.kernels.emulator.rules import LONG, WORD, Value, llvm_type, resize, width

LAUNCHER = "launch"
"""`launch(state, parameters)`. The state is STATE as 32-bit words, with the two sizes set."""
STATE = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "fault")
FAULTS = (
    "",
    "The kernel made a misaligned memory access, which faults on a GPU.",
    "The kernel trapped, or failed an assertion.",
)
MISALIGNED, _TRAPPED = 1, 2
_CARRY = "%carry.flag"

_POINTER, _BYTE = ir.PointerType(), ir.IntType(8)
_KIND = r"([bsu](?:8|16|32|64)|f32|f64)"
_HINT = r"\.(?:nc|volatile|weak|c[agsv]|lu|w[bt]|L[12]::(?:evict_\w+|no_allocate|\d+B))"
_ACCESS = re.compile(
    rf"(ld|st)u?(?:{_HINT})*(\.param|\.global|\.const|\.local|)(?:::(?:func|entry))?(?:{_HINT})*"
    rf"(?:\.v([248]))?\.{_KIND}"
)
_MOVE = re.compile(rf"(?:mov|cvta(?:\.to)?\.(?:global|const|local|param))\.(?:{_KIND}|pred)")
_COMPARISON = re.compile(r"(setp\.\w+)(?:\.(and|or|xor))?(\..*?)(x2)?")


def lower(source: ptx.Module, entry: str) -> str:
    module, routines = ir.Module(), source.reachable(entry)
    names: dict[str, Value] = dict(source.variables)  # each is laid out when it is first used
    for name, routine in routines.items():
        pointers = [_POINTER] * (1 + len(routine.returns) + len(routine.parameters))
        names[name] = ir.Function(module, ir.FunctionType(ir.VoidType(), pointers), f"ptx.{name}")
        names[name].linkage = "internal"
    for name in routines:
        _RoutineLowering(name, routines, names).lower()
    _launcher(module, names[entry])
    return str(module)


def _laid_out(module: Any, variable: ptx.Variable) -> Value:
    if variable.space not in ("global", "const"):
        raise ptx.refuse(f".{variable.space} memory")
    name = f"ptx.{variable.name}"
    if name not in module.globals:
        data = ir.GlobalVariable(module, ir.ArrayType(_BYTE, variable.size), name)
        data.initializer = data.value_type(bytearray(variable.initial))
        data.align, data.linkage = 16, "internal"
    return module.globals[name]


def _state(builder: Any, name: str) -> Value:
    return builder.gep(builder.function.args[0], [WORD(STATE.index(name))], source_etype=WORD)


def _launcher(module: Any, entry: Any) -> None:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_POINTER] * 2), LAUNCHER)
    start, loop, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(start)
    parameters = [
        builder.load(builder.gep(function.args[1], [WORD(k)], source_etype=_POINTER), typ=_POINTER)
        for k in range(len(entry.args) - 1)
    ]
    builder.branch(loop)
    builder.position_at_end(loop)
    builder.call(entry, [function.args[0], *parameters])
    for index, count in (("%tid.x", "%ntid.x"), ("%ctaid.x", "%nctaid.x")):
        following = builder.add(builder.load(_state(builder, index), typ=WORD), WORD(1))
        more = builder.icmp_unsigned("<", following, builder.load(_state(builder, count), typ=WORD))
        builder.store(builder.select(more, following, WORD(0)), _state(builder, index))
        carry = function.append_basic_block() if index == "%tid.x" else done
        builder.cbranch(more, loop, carry)
        builder.position_at_end(carry)
    builder.ret_void()


class _Registers(NamedTuple):
    """What one declaration names: `%r<9>` is a family, and each member's slot is made on use."""

    bits: int
    slots: dict[str, Value]


class _RoutineLowering:
    def __init__(
        self, routine_name: str, routines: dict[str, ptx.Routine], module_names: dict[str, Value]
    ) -> None:
        function, routine = module_names[routine_name], routines[routine_name]
        self._function, self._body = function, modelling.fused(routine)
        self._routines, self._is_entry = routines, routine.is_entry
        self._frame = ir.IRBuilder(function.append_basic_block())
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._names = ChainMap({_CARRY: _Registers(1, {})}, module_names)
        signature = (*routine.returns, *routine.parameters)
        for (space, name, kind, *_), pointer in zip(signature, function.args[1:], strict=True):
            in_register = _Registers(width(kind), {name: pointer})
            self._names[name] = in_register if space == "reg" else pointer
        self._labels: dict[str, Any] = {}

    def lower(self) -> None:
        for statement in self._body:
            if isinstance(statement, ptx.Variable):
                self._declare(statement)
            elif isinstance(statement, ptx.Instruction):
                self._guarded(statement)
            elif statement in ("{", "}"):
                self._names = self._names.new_child() if statement == "{" else self._names.parents
            else:
                self._builder.branch(self._label(statement))
                self._builder.position_at_end(self._label(statement))
        self._builder.ret_void()
        self._frame.position_at_end(self._function.blocks[0])
        self._frame.branch(self._function.blocks[1])

    def _declare(self, variable: ptx.Variable) -> None:
        if variable.space == "reg":
            self._names[variable.name] = _Registers(width(variable.kind), {})
        elif variable.space in ("param", "local"):
            room = self._frame.alloca(ir.ArrayType(_BYTE, variable.size))
            self._names[variable.name], room.align = room, 16
        else:
            self._names[variable.name] = variable

    def _label(self, name: str) -> Any:
        if name not in self._labels:
            self._labels[name] = self._function.append_basic_block()
        return self._labels[name]

    def _register(self, name: str) -> tuple[Value, int] | None:
        """A register's slot and width. `%r12` belongs to the declaration of `%r`."""
        family = self._names.get(name) or self._names.get(name.rstrip("0123456789"))
        if not isinstance(family, _Registers):
            return None
        if name not in family.slots:
            family.slots[name] = self._frame.alloca(ir.IntType(family.bits))
            self._frame.store(ir.IntType(family.bits)(0), family.slots[name])
        return family.slots[name], family.bits

    def _read(self, operand: str, kind: str) -> Value:
        builder, bits, number = self._builder, width(kind), ptx.literal(operand, kind)
        if number is not None:
            value = ir.IntType(bits)(number)
        elif operand.startswith("{"):
            parts = ptx.split(operand[1:-1])
            value = rules.pack(builder, [self._read(p, f"b{bits // len(parts)}") for p in parts])
        elif operand.startswith("!"):
            value = builder.not_(self._read(operand[1:], kind))
        elif operand in STATE[:-1]:
            value = builder.load(_state(builder, operand), typ=WORD)
        elif flat := re.fullmatch(r"%(n?)(?:tid|ctaid)\.[yz]", operand):  # launches are in x alone
            value = WORD(len(flat[1]))
        elif register := self._register(operand):
            value = builder.load(register[0], typ=ir.IntType(register[1]))
        elif (place := self._names.get(operand)) is not None:
            place = _laid_out(builder.module, place) if isinstance(place, ptx.Variable) else place
            value = builder.ptrtoint(place, LONG)
        else:
            raise ptx.refuse(f"the operand `{operand}`")
        return builder.bitcast(resize(builder, value, bits), llvm_type(kind))

    def _write(self, operand: str, kind: str, value: Value) -> None:
        builder = self._builder
        value = builder.bitcast(value, ir.IntType(width(kind)))
        if operand.startswith("{"):
            parts = ptx.split(operand[1:-1])
            for part, piece in zip(parts, rules.unpack(builder, value, len(parts)), strict=True):
                self._write(part, f"b{piece.type.width}", piece)
        elif register := self._register(operand):
            builder.store(resize(builder, value, register[1], kind[0] == "s"), register[0])
        elif operand != "_":
            raise ptx.refuse(f"the operand `{operand}`")

    def _guarded(self, instruction: ptx.Instruction) -> None:
        if instruction.guard is None:
            self._execute(instruction.opcode, instruction.operands)
        else:
            with self._builder.if_then(self._read(instruction.guard, "pred")):
                self._execute(instruction.opcode, instruction.operands)

    def _execute(self, opcode: str, operands: list[str]) -> None:
        builder = self._builder
        operation = rules.operation_of(opcode) or modelling.operation_of(opcode)
        comparison = _COMPARISON.fullmatch(opcode)
        if opcode in ("bra", "bra.uni"):
            builder.branch(self._label(operands[0]))
        elif opcode in ("ret", "ret.uni") or (opcode == "exit" and self._is_entry):
            builder.ret_void()
        elif opcode == "trap" or (opcode.startswith("call") and "__assertfail" in operands):
            self._fault(_TRAPPED)
        elif opcode in ("call", "call.uni"):
            self._call(operands)
        elif access := _ACCESS.fullmatch(opcode):
            self._access(operands, *access.groups())
        elif move := _MOVE.fullmatch(opcode):  # every address is a host address, in any space
            self._write(operands[0], move[1] or "pred", self._read(operands[1], move[1] or "pred"))
        elif comparison and (test := rules.operation_of(comparison[1] + comparison[3])):
            self._compare(operands, test, comparison[2], bool(comparison[4]))
        elif chained := integers.with_carry(opcode):
            sources = map(self._read, [*operands[1:], _CARRY], chained.sources)
            both = f"{{{operands[0]}, {_CARRY if '.cc' in opcode else '_'}}}"
            self._write(both, chained.result, chained.emit(builder, *sources))
        elif operation and len(operands) == 1 + len(operation.sources):
            sources = map(self._read, operands[1:], operation.sources)
            self._write(operands[0], operation.result, operation.emit(builder, *sources))
        else:
            raise ptx.refuse(f"the instruction `{opcode}`")
        if builder.block.is_terminated:
            builder.position_at_end(self._function.append_basic_block())

    def _fault(self, number: int) -> None:
        self._builder.store(WORD(number), _state(self._builder, "fault"))
        self._builder.ret_void()

    def _compare(
        self, operands: list[str], test: rules.Operation, logic: str, packed: bool
    ) -> None:
        """Lower `setp`. A target `p|q` gets the result and its complement, or one for each half."""
        builder, kind = self._builder, test.sources[0] + ("x2" if packed else "")
        a, b = (rules.unpack(builder, self._read(each, kind), 1 + packed) for each in operands[1:3])
        first = test.emit(builder, a[0], b[0])
        results = [first, test.emit(builder, a[1], b[1]) if packed else builder.not_(first)]
        if logic:
            combine = getattr(builder, "xor" if logic == "xor" else f"{logic}_")
            results = [combine(result, self._read(operands[3], "pred")) for result in results]
        for target, result in zip(operands[0].split("|"), results, strict=False):
            self._write(target, "pred", result)

    def _call(self, operands: list[str]) -> None:
        """Lower a call. Each argument goes by address: a register or a number by that of a copy."""
        builder, name = self._builder, next(o for o in operands if not o.startswith("("))
        if name not in self._routines:
            raise ptx.refuse(f"a call to `{name}`, which the module does not define")
        callee = self._routines[name]
        listed = [part for group in operands if group != name for part in ptx.split(group[1:-1])]
        pointers, copies = [], []
        for part, formal in zip(listed, (*callee.returns, *callee.parameters), strict=True):
            if part in self._names and not self._register(part):
                pointers.append(self._names[part])
                continue
            copy = self._frame.alloca(llvm_type(formal.kind))
            builder.store(self._read(part, formal.kind), copy)
            pointers.append(copy)
            if formal in callee.returns:
                copies.append((part, formal.kind, copy))
        builder.call(self._names[name], [self._function.args[0], *pointers])
        for part, kind, copy in copies:
            self._write(part, kind, builder.load(copy))

    def _access(self, operands: list[str], way: str, space: str, lanes: str, kind: str) -> None:
        builder, size = self._builder, width(kind) // 8
        data, place = operands if way == "ld" else reversed(operands)
        parts = ptx.split(data[1:-1]) if lanes else [data]
        base, _, offset = re.sub(r"\s", "", place[1:-1]).partition("+")
        address = builder.add(self._read(base, "u64"), LONG(int(offset or "0", 0)))
        if space != ".param":  # a GPU faults on a misaligned access, where a CPU would go on
            excess = builder.and_(address, LONG(size * len(parts) - 1))
            with builder.if_then(builder.icmp_unsigned("!=", excess, LONG(0)), likely=False):
                self._fault(MISALIGNED)
        for lane, part in enumerate(parts):
            pointer = builder.inttoptr(builder.add(address, LONG(lane * size)), _POINTER)
            if way == "ld":
                self._write(part, kind, builder.load(pointer, typ=llvm_type(kind)))
            else:
                builder.store(self._read(part, kind), pointer)
