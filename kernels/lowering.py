"""A PTX module as LLVM IR: registers, memory, branches and calls, and a loop over the threads.

Registers hold plain bits. Every routine takes a pointer to the thread's state and one to each of
its parameters. Threads run one after another, so barriers and shared memory are refused.
"""

import re
from collections import ChainMap
from typing import Any

from llvmlite import ir

from ulpwatch.kernels import modelling, ptx
from ulpwatch.kernels.instructions import Value, form_of, llvm_type, resize, width

LAUNCHER = "launch"
"""`launch(state, parameters)`. The state is STATE as 32-bit words, with the two sizes set."""
STATE = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "misaligned")

_POINTER, _BYTE, _WORD, _LONG = ir.PointerType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
_KIND = r"([bsu](?:8|16|32|64)|f32|f64)"
_ACCESS = re.compile(rf"(ld|st)(\.param|\.global|\.const|)(?:\.nc|\.wb)?(?:\.v([24]))?\.{_KIND}")


def lower(source: ptx.Module, entry: str) -> str:
    if not (entry in source.routines and source.routines[entry].is_entry):
        raise ptx.refuse(f"this module, which has no entry named {entry}")
    module = ir.Module()
    names: dict[str, Value] = {}
    for variable in source.variables:
        if variable.space not in ("global", "const"):
            raise ptx.refuse(f".{variable.space} memory")
        content = bytearray(variable.initial.ljust(variable.size, b"\0"))
        data = ir.GlobalVariable(module, ir.ArrayType(_BYTE, len(content)), f"ptx.{variable.name}")
        data.initializer, data.align, data.linkage = data.value_type(content), 16, "internal"
        names[variable.name] = data
    for name, routine in source.routines.items():
        pointers = [_POINTER] * (1 + len(routine.returns) + len(routine.parameters))
        names[name] = ir.Function(module, ir.FunctionType(ir.VoidType(), pointers), f"ptx.{name}")
        names[name].linkage = "internal"
    for name, routine in source.routines.items():
        _Routine(names[name], routine, names).lower()
    _launcher(module, names[entry])
    return str(module)


def _state(builder: Any, name: str) -> Value:
    return builder.gep(builder.function.args[0], [_WORD(STATE.index(name))], source_etype=_WORD)


def _launcher(module: Any, entry: Any) -> None:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_POINTER] * 2), LAUNCHER)
    start, loop, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(start)
    parameters = [
        builder.load(builder.gep(function.args[1], [_WORD(k)], source_etype=_POINTER), typ=_POINTER)
        for k in range(len(entry.args) - 1)
    ]
    builder.branch(loop)
    builder.position_at_end(loop)
    builder.call(entry, [function.args[0], *parameters])
    for index, count in (("%tid.x", "%ntid.x"), ("%ctaid.x", "%nctaid.x")):
        following = builder.add(builder.load(_state(builder, index), typ=_WORD), _WORD(1))
        more = builder.icmp_unsigned(
            "<", following, builder.load(_state(builder, count), typ=_WORD)
        )
        builder.store(builder.select(more, following, _WORD(0)), _state(builder, index))
        carry = function.append_basic_block() if index == "%tid.x" else done
        builder.cbranch(more, loop, carry)
        builder.position_at_end(carry)
    builder.ret_void()


class _Routine:
    def __init__(self, function: Any, routine: ptx.Routine, module_names: dict[str, Value]) -> None:
        self._function, self._body = function, modelling.fused(routine)
        self._frame = ir.IRBuilder(function.append_basic_block())
        self._builder = ir.IRBuilder(function.append_basic_block())
        signature = (variable.name for variable in (*routine.returns, *routine.parameters))
        self._names = ChainMap(dict(zip(signature, function.args[1:], strict=True)), module_names)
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
        self._frame.branch(self._function.blocks[1])

    def _declare(self, variable: ptx.Variable) -> None:
        if variable.space == "reg":
            self._names[variable.name] = (variable.bits, {})
        elif variable.space == "param":
            self._names[variable.name] = self._frame.alloca(ir.ArrayType(_BYTE, variable.size))
            self._names[variable.name].align = 16
        else:
            raise ptx.refuse(f".{variable.space} memory")

    def _label(self, name: str) -> Any:
        if name not in self._labels:
            self._labels[name] = self._function.append_basic_block()
        return self._labels[name]

    def _register(self, name: str) -> Value | None:
        """A register's slot, made on first use. `%r12` belongs to the declaration of `%r`."""
        family = self._names.get(name) or self._names.get(name.rstrip("0123456789"))
        if not isinstance(family, tuple):
            return None
        bits, slots = family
        if name not in slots:
            slots[name] = self._frame.alloca(ir.IntType(bits))
            self._frame.store(ir.IntType(bits)(0), slots[name])
        return slots[name]

    def _read(self, operand: str, kind: str) -> Value:
        builder, bits, number = self._builder, width(kind), ptx.literal(operand)
        if number is not None:
            if kind in ("f32", "f64") and len(operand) != 2 + bits // 4:
                raise ptx.refuse(f"`{operand}` as an {kind}")
            value = ir.IntType(bits)(number % 2**bits)
        elif operand.startswith("{"):
            parts, value = ptx.split(operand[1:-1]), ir.IntType(bits)(0)
            for place, part in enumerate(parts):
                piece = resize(builder, self._read(part, f"b{bits // len(parts)}"), bits)
                value = builder.or_(
                    value, builder.shl(piece, value.type(place * bits // len(parts)))
                )
        elif operand.startswith("!"):
            value = builder.not_(self._read(operand[1:], kind))
        elif operand in STATE[:-1]:
            value = builder.load(_state(builder, operand), typ=_WORD)
        elif (slot := self._register(operand)) is not None:
            value = builder.load(slot)
        elif operand in self._names:
            value = builder.ptrtoint(self._names[operand], _LONG)
        else:
            raise ptx.refuse(f"the operand `{operand}`")
        return builder.bitcast(resize(builder, value, bits), llvm_type(kind))

    def _write(self, operand: str, kind: str, value: Value) -> None:
        builder, bits = self._builder, width(kind)
        value = builder.bitcast(value, ir.IntType(bits))
        if operand.startswith("{"):
            parts = ptx.split(operand[1:-1])
            for place, part in enumerate(parts):
                piece = builder.lshr(value, value.type(place * bits // len(parts)))
                self._write(
                    part, f"b{bits // len(parts)}", resize(builder, piece, bits // len(parts))
                )
        elif (slot := self._register(operand)) is not None:
            builder.store(resize(builder, value, slot.allocated_type.width, kind[0] == "s"), slot)
        elif operand != "_":
            raise ptx.refuse(f"the operand `{operand}`")

    def _guarded(self, instruction: ptx.Instruction) -> None:
        if instruction.guard is None:
            self._execute(instruction.opcode, instruction.operands)
        else:
            with self._builder.if_then(self._read(instruction.guard, "pred")):
                self._execute(instruction.opcode, instruction.operands)

    def _execute(self, opcode: str, operands: list[str]) -> None:
        builder, form = self._builder, form_of(opcode) or modelling.form_of(opcode)
        if opcode in ("bra", "bra.uni", "ret"):
            builder.ret_void() if opcode == "ret" else builder.branch(self._label(operands[0]))
            builder.position_at_end(self._function.append_basic_block())
        elif opcode in ("call", "call.uni"):
            self._call(operands)
        elif access := _ACCESS.fullmatch(opcode):
            self._access(operands, *access.groups())
        # Every address is a host address, so changing its space changes nothing.
        elif move := re.fullmatch(rf"(?:mov|cvta(?:\.to)?\.global)\.(?:{_KIND}|pred)", opcode):
            self._write(operands[0], move[1] or "pred", self._read(operands[1], move[1] or "pred"))
        elif form and len(operands) == 1 + len(form.sources):
            sources = map(self._read, operands[1:], form.sources)
            self._write(operands[0], form.result, form.emit(builder, *sources))
        else:
            raise ptx.refuse(f"the instruction `{opcode}`")

    def _call(self, operands: list[str]) -> None:
        name = next(operand for operand in operands if not operand.startswith("("))
        if not isinstance(self._names.get(name), ir.Function):
            raise ptx.refuse(f"a call to `{name}`, which the module does not define")
        listed = (part for group in operands if group != name for part in ptx.split(group[1:-1]))
        pointers = [self._function.args[0], *(self._names[part] for part in listed)]
        self._builder.call(self._names[name], pointers)

    def _access(self, operands: list[str], way: str, space: str, lanes: str, kind: str) -> None:
        builder, size = self._builder, width(kind) // 8
        data, place = operands if way == "ld" else reversed(operands)
        parts = ptx.split(data[1:-1]) if lanes else [data]
        base, _, offset = place[1:-1].replace(" ", "").partition("+")
        address = builder.add(self._read(base, "u64"), _LONG(int(offset or "0", 0)))
        if space != ".param":  # a GPU faults on a misaligned access, where a CPU would go on
            excess = builder.and_(address, _LONG(size * len(parts) - 1))
            with builder.if_then(builder.icmp_unsigned("!=", excess, _LONG(0)), likely=False):
                builder.store(_WORD(1), _state(builder, "misaligned"))
                builder.ret_void()
        for lane, part in enumerate(parts):
            pointer = builder.inttoptr(builder.add(address, _LONG(lane * size)), _POINTER)
            if way == "ld":
                self._write(part, kind, builder.load(pointer, typ=llvm_type(kind)))
            else:
                builder.store(self._read(part, kind), pointer)
