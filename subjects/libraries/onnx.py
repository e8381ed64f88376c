"""`onnxruntime`, its own operators, and `onnx:FILE`, an elementwise model."""

import ctypes
import math
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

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
OFFERS: dict[str, tuple[str, dict[str, Any]]] = {
    "erf": ("Erf", {}),
    "gelu": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "add_gelu": ("BiasGelu", {"domain": _FUSED}),
    "add_gelu_tanh": ("FastGelu", {"domain": _FUSED}),
    "gelu_sigmoid": ("QuickGelu", {"domain": _FUSED, "alpha": 1.702}),
    "silu": ("QuickGelu", {"domain": _FUSED, "alpha": 1.0}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "softplus": ("Softplus", {}),
}
Dimensions = list[int | None]


def load(spec: Spec, function: Function, fmt: Format) -> Kernel:
    index = spec.gpu(_gpu_count)
    element = onnx.helper.np_dtype_to_tensor_dtype(fmt.dtype)
    model = _one_operator(function, element) if spec.built_in else _read(spec)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]
    if (len(inputs), len(model.graph.output)) != (len(function.arguments), 1):
        raise SubjectError(
            f"{function.name} needs a model with {len(function.arguments)} input(s) and 1 output. "
            f"This one has {len(inputs)} and {len(model.graph.output)}."
        )
    for each in (*inputs, *model.graph.output):
        if (declared := each.type.tensor_type.elem_type) != element:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared)
            raise UnsupportedError(f"The model's {each.name} is {dtype}, not {fmt.name}.")

    session, optimised = _session(model, index, fmt, spec.built_in)
    before, after = ([node.op_type for node in each.graph.node] for each in (model, optimised))
    notes = [f"ONNX Runtime ran {', '.join(after)}."] if spec.built_in or before != after else []
    if after.count("Cast") > before.count("Cast"):
        notes.append(f"It has no {fmt.name} kernel for this, so it casts to float32 and back.")
    device = "cpu" if index is None else f"cuda:{index}"
    name = cpus.named(cpus.widest()) if index is None else gpu.name_of(index)
    used = {"onnxruntime": onnxruntime.__version__, **versions("onnx")}
    run = partial(_run, session, {each.name: _shape(each) for each in inputs}, element)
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


def _one_operator(function: Function, element: int) -> Any:
    (operator, attributes), _ = offers.choose("ONNX Runtime", OFFERS, function)
    names = function.arguments
    *inputs, y = (onnx.helper.make_tensor_value_info(n, element, ["n"]) for n in (*names, "y"))
    node = onnx.helper.make_node(operator, names, ["y"], **attributes)
    sets = [onnx.helper.make_opsetid("", 20), onnx.helper.make_opsetid(_FUSED, 1)]
    graph = onnx.helper.make_graph([node], operator, inputs, [y])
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
    session: Any, shapes: dict[str, Dimensions], element: int, *inputs: NDArray[Any]
) -> NDArray[Any]:
    """Run the model with the inputs along its last free dimension, or else call by call."""
    fixed = [math.prod(filter(None, shape)) for shape in shapes.values()]
    unit, count, dtype = math.lcm(*fixed), len(inputs[0]), inputs[0].dtype
    padded = [np.resize(x, -(-count // unit) * unit) for x in inputs]
    size = len(padded[0]) if all(None in shape for shape in shapes.values()) else unit
    wrap = partial(
        onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type, onnx_element_type=element
    )
    y = np.empty_like(padded[0])
    for start in range(0, len(y), size):
        feed = {}
        for (name, shape), x in zip(shapes.items(), padded, strict=True):
            free = max((k for k, length in enumerate(shape) if length is None), default=None)
            lengths = [-1 if k == free else length or 1 for k, length in enumerate(shape)]
            feed[name] = wrap(x[start : start + size].view(f"u{dtype.itemsize}").reshape(lengths))
        (output,) = session.run_with_ort_values(None, feed)
        if math.prod(output.shape()) != size:
            raise SubjectError(f"It returned shape {output.shape()} for {size} inputs.")
        ctypes.memmove(y[start:].ctypes.data, output.data_ptr(), size * dtype.itemsize)
    return y[:count]
