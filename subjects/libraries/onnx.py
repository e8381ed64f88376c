"""`onnxruntime`, its own operators, and `onnx:FILE`, an elementwise model."""

import ctypes
import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.kernels import gpu
from ulpwatch.reference.errors import SubjectError, UnsupportedError
from ulpwatch.reference.formats import Format
from ulpwatch.reference.forms import Function
from ulpwatch.subjects import cpus
from ulpwatch.subjects.base import Kernel, RuntimeInfo, Spec, versions
from ulpwatch.subjects.libraries import offers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
import onnx
import onnxruntime

_FUSED, _CUDA = "com.microsoft", "CUDAExecutionProvider"
_NAMED = (
    "Erf Gelu Sigmoid Tanh Softplus Mish Relu Selu Softsign Exp Log Sqrt Reciprocal Sinh Cosh Atanh"
)


class _Node(NamedTuple):
    operator: str
    attributes: Mapping[str, Any] = {}
    parameters: Mapping[str, str] = {}  # the attribute for each of ours
    constants: Mapping[str, float] = {}  # further inputs, by the parameter that sets each


OFFERS = {
    **{name.lower(): _Node(name) for name in _NAMED.split()},
    "gelu_tanh": _Node("Gelu", {"approximate": "tanh"}),
    "gelu_sigmoid": _Node("QuickGelu", {"domain": _FUSED, "alpha": 1.702}, {"alpha": "alpha"}),
    "silu": _Node("QuickGelu", {"domain": _FUSED, "alpha": 1.0}),
    "relu6": _Node("Clip", constants={"low": 0, "high": 6}),
    "leaky_relu": _Node("LeakyRelu", parameters={"negative_slope": "alpha"}),
    "elu": _Node("Elu", parameters={"alpha": "alpha"}),
    "celu": _Node("Celu", parameters={"alpha": "alpha"}),
    "hardsigmoid": _Node("HardSigmoid", {"alpha": 1 / 6}),
    "hardswish": _Node("HardSwish"),
    "hardtanh": _Node("Clip", constants={"min_val": -1, "max_val": 1}),
    "identity": _Node("Identity"),
}
_FUSED_SUMS = {"gelu": "BiasGelu", "gelu_tanh": "FastGelu"}
Dimensions = list[int | None]


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    index = spec.gpu(_gpu_count)
    element, out = _element(fmt), function.output(fmt)
    model = _built(function, fmt) if spec.built_in else _read(spec)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]
    if (len(inputs), len(model.graph.output)) != (len(function.arguments), 1):
        raise SubjectError(
            f"{function.name} needs a model with {len(function.arguments)} input(s) and 1 output. "
            f"This one has {len(inputs)} and {len(model.graph.output)}."
        )
    for each, wanted in (*((each, fmt) for each in inputs), (model.graph.output[0], out)):
        if (declared := each.type.tensor_type.elem_type) != _element(wanted):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared)
            raise UnsupportedError(f"The model's {each.name} is {dtype}, not {wanted.name}.")

    session, optimised = _session(model, index, fmt, spec.built_in)
    before, after = ([node.op_type for node in each.graph.node] for each in (model, optimised))
    notes = [f"ONNX Runtime ran {', '.join(after)}."] if spec.built_in or before != after else []
    if after.count("Cast") > before.count("Cast"):
        notes.append(f"It has no {fmt.name} kernel for this, so it casts to float32 and back.")
    device = "cpu" if index is None else f"cuda:{index}"
    name = cpus.named(cpus.widest()) if index is None else gpu.name_of(index)
    used = {"onnxruntime": onnxruntime.__version__, **versions("onnx")}
    run = partial(_run, session, {each.name: _shape(each) for each in inputs}, element, out)
    return Kernel(run, RuntimeInfo(device, name, notes=tuple(notes), versions=used))


def describe() -> str:
    return f"ONNX Runtime {onnxruntime.__version__} on {'a GPU' if _gpu_count() else 'the CPU'}"


def _gpu_count() -> int:
    return gpu.count() if _CUDA in onnxruntime.get_available_providers() else 0


def _read(spec: Spec) -> Any:
    spec.content()  # says plainly if there is no such file
    try:
        return onnx.load(spec.source)
    except Exception as error:
        raise SubjectError(f"{spec.source} is not an ONNX model: {error}") from error


def _element(fmt: Format) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(fmt.dtype))


def _built(function: Function, fmt: Format) -> Any:
    """The function as a chain of operators."""
    form, out, node = function.form, function.output(fmt), OFFERS.get(function.base, _Node(""))
    is_there = bool(node.operator) and not form.is_gradient
    offers.require("ONNX Runtime", function, is_there, [*node.parameters, *node.constants])
    given, working = (
        {k: float(v) for k, v in function.parameters},
        offers.working_format(function, fmt),
    )
    nodes = list[Any]()

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(onnx.helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return f"t{len(nodes) - 1}"

    def constant(value: float) -> str:
        held = working.narrow(working.round(np.array(float(value))))
        return add("Constant", value=onnx.numpy_helper.from_array(held))

    x, *others = (k if working == fmt else add("Cast", k, to=_element(out)) for k in form.arguments)
    if form.is_sum and function.base in _FUSED_SUMS:
        y = add(_FUSED_SUMS[function.base], x, *others, domain=_FUSED)
    else:
        x = add("Add", x, *others) if form.is_sum else x
        constants = [constant(given.get(name, value)) for name, value in node.constants.items()]
        attributes = {name: given[ours] for ours, name in node.parameters.items() if ours in given}
        y = add(node.operator, x, *constants, **{**node.attributes, **attributes})
    y = add("Mul", y, *others) if form.factors else y
    y = y if working == out else add("Cast", y, to=_element(out))
    inputs = [onnx.helper.make_tensor_value_info(k, _element(fmt), ["n"]) for k in form.arguments]
    output = onnx.helper.make_tensor_value_info(y, _element(out), ["n"])
    sets = [onnx.helper.make_opsetid("", 20), onnx.helper.make_opsetid(_FUSED, 1)]
    graph = onnx.helper.make_graph(nodes, node.operator, inputs, [output])
    return onnx.helper.make_model(graph, opset_imports=sets, ir_version=9)


def _session(model: Any, index: int | None, fmt: Format, built_in: bool) -> tuple[Any, Any]:
    """The session, and the graph as it will really run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 1, 4
    provider = "CPUExecutionProvider" if index is None else (_CUDA, {"device_id": index})
    if index is not None:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, [provider], enable_fallback=False
            )
        except (errors.NotImplemented, errors.InvalidGraph, errors.Fail) as error:
            if built_in or isinstance(error, errors.NotImplemented):
                raise UnsupportedError(f"ONNX Runtime lacks this in {fmt.name}: {error}") from error
            raise SubjectError(f"ONNX Runtime refused the model: {error}") from error
        return session, onnx.load(options.optimized_model_filepath)


def _shape(value: Any) -> Dimensions:
    tensor = value.type.tensor_type
    return (
        [dim.dim_value or None for dim in tensor.shape.dim] if tensor.HasField("shape") else [None]
    )


def _run(
    session: Any, shapes: dict[str, Dimensions], element: int, out: Format, *inputs: NDArray[Any]
) -> NDArray[Any]:
    """Run the model with the inputs along its last free dimension, or else call by call."""
    fixed = [math.prod(filter(None, shape)) for shape in shapes.values()]
    unit, count, dtype = math.lcm(*fixed), len(inputs[0]), inputs[0].dtype
    padded = [np.resize(x, -(-count // unit) * unit) for x in inputs]
    size = len(padded[0]) if all(None in shape for shape in shapes.values()) else unit
    wrap = partial(
        onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type, onnx_element_type=element
    )
    y = np.empty_like(padded[0], out.dtype)
    for start in range(0, len(y), size):
        feed = {}
        for (name, shape), x in zip(shapes.items(), padded, strict=True):
            free = max((k for k, length in enumerate(shape) if length is None), default=None)
            lengths = [-1 if k == free else length or 1 for k, length in enumerate(shape)]
            feed[name] = wrap(x[start : start + size].view(f"u{dtype.itemsize}").reshape(lengths))
        (output,) = session.run_with_ort_values(None, feed)
        if math.prod(output.shape()) != size:
            raise SubjectError(f"It returned shape {output.shape()} for {size} inputs.")
        ctypes.memmove(y[start:].ctypes.data, output.data_ptr(), size * y.itemsize)
    return y[:count]
