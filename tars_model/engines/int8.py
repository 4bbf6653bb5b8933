"""Rewrites an exported graph so that its linear layers multiply 8-bit integers.

Each token has a scale of its own, so that a score does not depend on the rest of its batch. The layers that rounding
disturbs most on a sample input stay in float32.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tars_model.tokens.sequences import Batch

FLOAT_SHARE = 1 / 8
LEVELS = 127
_SHARED = {"int8/step": np.float32(1 / LEVELS), "int8/zero": np.uint8(128), "int8/least": np.float32(1e-12)}


def quantise(source: Path, target: Path, sample: Batch, weight_levels: int) -> None:
    """Write to `target` the graph in `source`, with most of its linear layers in int8."""
    model = onnx.load(source)
    graph = model.graph
    stored = {each.name: each for each in graph.initializer}
    linear = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in stored]
    linear = [node for node in linear if len(stored[node.input[1]].dims) == 2]
    inputs = _inputs_of(model, [node.input[0] for node in linear], sample)
    weights = {node.input[1]: numpy_helper.to_array(stored[node.input[1]]) for node in linear}
    linear.sort(key=lambda node: _error(inputs[node.input[0]], weights[node.input[1]], weight_levels))
    chosen = {node.output[0] for node in linear[: len(linear) - int(FLOAT_SHARE * len(linear))]}

    added: dict[str, np.ndarray] = {name: np.asarray(value) for name, value in _SHARED.items()}
    rounded_inputs = set()
    nodes = []
    for node in graph.node:
        if node.output[0] not in chosen:
            nodes.append(node)
            continue
        states, weight = node.input
        if states not in rounded_inputs:
            rounded_inputs.add(states)
            nodes += _rounding_nodes(states)
        added[f"{weight}/int8"], added[f"{weight}/scale"] = _rounded(weights[weight], weight_levels)
        nodes += _product_nodes(states, weight, node.output[0])

    used = {name for node in nodes for name in node.input}
    tensors = [each for each in graph.initializer if each.name in used]
    tensors += [numpy_helper.from_array(value, name) for name, value in added.items()]
    rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    opsets = {opset.domain: opset for opset in [helper.make_opsetid("com.microsoft", 1), *model.opset_import]}
    model = helper.make_model(rewritten, opset_imports=opsets.values(), ir_version=model.ir_version)
    onnx.save(model, target, save_as_external_data=True, location="weights")


def weight_levels() -> int:
    """Return the largest integer weight that this CPU multiplies exactly.

    Without VNNI, an x86 CPU adds products in 16 bits, where weights of more than 7 bits would overflow.
    """
    tensors = [numpy_helper.from_array(np.full((64, 64), LEVELS, np.int8), "weights")]
    states = helper.make_tensor_value_info("states", onnx.TensorProto.UINT8, [8, 64])
    sums = helper.make_tensor_value_info("sums", onnx.TensorProto.INT32, [8, 64])
    product = helper.make_node("MatMulInteger", ["states", "weights"], ["sums"])
    graph = helper.make_graph([product], "probe", [states], [sums], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    [found] = _session(model).run(None, {"states": np.full((8, 64), 255, np.uint8)})
    return LEVELS if (found == 64 * 255 * LEVELS).all() else LEVELS // 2


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _inputs_of(model: onnx.ModelProto, names: list[str], sample: Batch) -> dict[str, np.ndarray]:
    names = list(dict.fromkeys(names))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = _session(model)
    del model.graph.output[1:]
    values = session.run(names, {node.name: getattr(sample, node.name) for node in session.get_inputs()})
    return {name: value.reshape(-1, value.shape[-1]) for name, value in zip(names, values, strict=True)}


def _rounded(columns: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns as integers, and each column's scale."""
    scales = (np.abs(columns).max(0) / levels).clip(1e-12).astype(np.float32)
    return np.round(columns / scales).astype(np.int8), scales


def _error(states: np.ndarray, weights: np.ndarray, levels: int) -> float:
    exact = states @ weights
    rounded = np.multiply(*_rounded(states.T, LEVELS)).T @ np.multiply(*_rounded(weights, levels))
    return float(np.abs(rounded - exact).mean() / max(1e-12, np.abs(exact).mean()))


def _rounding_nodes(states: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Abs", [states], [f"{states}/size"]),
        helper.make_node("ReduceMax", [f"{states}/size"], [f"{states}/most"], axes=[-1]),
        helper.make_node("Max", [f"{states}/most", "int8/least"], [f"{states}/scale"]),
        helper.make_node("Div", [states, f"{states}/scale"], [f"{states}/unit"]),
        helper.make_node("QuantizeLinear", [f"{states}/unit", "int8/step", "int8/zero"], [f"{states}/int8"]),
    ]


def _product_nodes(states: str, weight: str, output: str) -> list[onnx.NodeProto]:
    factors = [f"{states}/int8", f"{weight}/int8", "int8/step", f"{weight}/scale", "int8/zero"]
    return [
        helper.make_node("MatMulIntegerToFloat", factors, [f"{output}/unit"], domain="com.microsoft"),
        helper.make_node("Mul", [f"{output}/unit", f"{states}/scale"], [output]),
    ]
