"""A backbone's layers as an ONNX graph, which ONNX Runtime runs without Paddle."""

import os
from types import ModuleType
from typing import TYPE_CHECKING, Literal

import numpy as np

from pgl_hin.text.backbone import Backbone
from pgl_hin.text.weights import Arrays

if TYPE_CHECKING:
    from onnx import NodeProto

Precision = Literal["float32", "int8"]

_FUSED = "com.microsoft"
_OPERATOR_SETS = {"": 17, _FUSED: 1}
# Processors without VNNI add products in 16 bits, which the full range of a byte would overflow.
_WEIGHT_LEVELS = 63
_ZERO_CODE = np.array(128, np.uint8)
_TINY = 1e-20


def import_onnxruntime() -> ModuleType:
    """ONNX Runtime without its telemetry, which would report each session to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It reads this when it is imported.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # The program may have imported it already.
    module: ModuleType = onnxruntime
    return module


class Layers:
    """Takes the embeddings of sequences of one length to their last states. It is thread-safe.

    Sequences of one length need no padding and no mask. Each call uses one thread, so that callers
    can run several batches side by side, each within one core's cache.
    """

    def __init__(
        self, backbone: Backbone, weights: Arrays, first_only: bool, precision: Precision
    ) -> None:
        onnxruntime = import_onnxruntime()
        graph = _Graph(backbone, weights, first_only, precision)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # It would plan the memory again for every shape.
        options.log_severity_level = 3
        # Its optimiser would only put in SkipLayerNormalization, which is many times slower.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The session borrows these arrays, so they must live as long as it does.
        self._arrays = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, graph.arrays.values()))
        options.add_external_initializers(list(graph.arrays), self._arrays)
        self._session = onnxruntime.InferenceSession(
            graph.serialized(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, embeddings: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
        """`bias` is added to the attention scores, and is 1 by heads by queries by keys."""
        inputs = {"embeddings": embeddings} | ({} if bias is None else {"bias": bias})
        return np.asarray(self._session.run(None, inputs)[0])


class _Graph:
    """Each method adds some operators, and returns the name of their result."""

    def __init__(
        self, backbone: Backbone, weights: Arrays, first_only: bool, precision: Precision
    ) -> None:
        self._backbone, self._weights, self._precision = backbone, weights, precision
        self._nodes: list[NodeProto] = []
        self._rounded: dict[str, tuple[str, str]] = {}
        self.arrays: dict[str, np.ndarray] = {}
        states = self._norm("embeddings.layer_norm", "embeddings")
        count = backbone.config["num_hidden_layers"]
        for number in range(count):
            is_last = number == count - 1
            states = self._layer(f"encoder.layers.{number}", states, first_only and is_last)
        self._result = states

    def serialized(self) -> bytes:
        """The model without its weights, which the session takes straight from memory."""
        from onnx import TensorProto, helper

        tensors = []
        for name, values in self.arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(values.dtype)
            tensor = TensorProto(name=name, dims=values.shape, data_type=kind)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="memory")
            tensors.append(tensor)
        shapes = {"embeddings": ["sequences", "tokens", self._backbone.config["hidden_size"]]}
        if self._backbone.relative_reach:
            shapes["bias"] = [1, self._backbone.config["num_attention_heads"], "tokens", "tokens"]
        inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
        output = helper.make_tensor_value_info(self._result, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "layers", inputs, [output], tensors)
        sets = [helper.make_opsetid(*each) for each in _OPERATOR_SETS.items()]
        return bytes(helper.make_model(graph, opset_imports=sets, ir_version=8).SerializeToString())

    def _add(self, operator: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        from onnx import helper

        result, names = f"{operator}_{len(self._nodes)}", []
        for number, each in enumerate(inputs):
            names.append(each if isinstance(each, str) else f"{result}_input_{number}")
            if not isinstance(each, str):
                self.arrays[names[-1]] = each
        self._nodes.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def _first_token(self, states: str, axis: int) -> str:
        return self._add("Gather", states, self._add("Constant", value_ints=[0]), axis=axis)

    def _norm(self, name: str, states: str) -> str:
        gain, shift = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        epsilon = float(self._backbone.layer_norm_epsilon)
        return self._add("LayerNormalization", states, gain, shift, epsilon=epsilon)

    def _product(self, name: str, states: str) -> str:
        matrix = self._weights[f"{name}.weight"]
        if self._precision == "float32":
            return self._add("MatMul", states, matrix)
        if states not in self._rounded:
            self._rounded[states] = self._in_bytes(states)
        codes, token_steps = self._rounded[states]
        steps = np.abs(matrix).max(axis=0).clip(_TINY) / np.float32(_WEIGHT_LEVELS)
        rounded = np.rint(matrix / steps).astype(np.int8)
        one = np.ones((), np.float32)
        product = self._add(
            "MatMulIntegerToFloat", codes, rounded, one, steps, _ZERO_CODE, domain=_FUSED
        )
        return self._add("Mul", product, token_steps)

    def _in_bytes(self, states: str) -> tuple[str, str]:
        """The states as bytes, and the size of a step for each token.

        ONNX Runtime's own quantisation has one step for a whole batch. That is coarser, and would
        make a text's vector depend on the texts beside it.
        """
        highest = self._add("ReduceMax", states, axes=[2])
        lowest = self._add("ReduceMin", states, axes=[2])
        largest = self._add("Max", highest, self._add("Neg", lowest), np.array(_TINY, np.float32))
        steps = self._add("Mul", largest, np.array(1 / 127, np.float32))
        # The operator takes a step for each row only if the tokens of all sequences are the rows.
        row_steps = self._add("Reshape", steps, self._add("Constant", value_ints=[-1]))
        zeros = self._add("Expand", _ZERO_CODE, self._add("Shape", row_steps))
        rows = self._add("Flatten", states, axis=2)
        codes = self._add("QuantizeLinear", rows, row_steps, zeros, axis=0)
        return self._add("Reshape", codes, self._add("Shape", states)), steps

    def _linear(self, name: str, states: str) -> str:
        return self._add("Add", self._product(name, states), self._weights[f"{name}.bias"])

    def _attention(self, name: str, asking: str, states: str, first_only: bool) -> str:
        inputs: list[str | np.ndarray] = [
            self._product(f"{name}.q_proj", asking),
            self._product(f"{name}.k_proj", states),
            self._product(f"{name}.v_proj", states),
            np.concatenate([self._weights[f"{name}.{part}_proj.bias"] for part in "qkv"]),
        ]
        if self._backbone.relative_reach:
            inputs += ["", self._first_token("bias", 2) if first_only else "bias"]
        heads = self._backbone.config["num_attention_heads"]
        mixed = self._add("MultiHeadAttention", *inputs, num_heads=heads, domain=_FUSED)
        return self._linear(f"{name}.out_proj", mixed)

    def _layer(self, name: str, states: str, first_only: bool) -> str:
        """With `first_only`, the result has the first token alone, which saves most of the work."""
        asking = self._first_token(states, 1) if first_only else states
        mixed = self._attention(f"{name}.self_attn", asking, states, first_only)
        middle = self._norm(f"{name}.norm1", self._add("Add", mixed, asking))
        wide = self._linear(f"{name}.linear1", middle)
        if self._backbone.config["hidden_act"] == "relu":
            wide = self._add("Relu", wide)
        else:
            wide = self._add("Gelu", wide, domain=_FUSED)
        narrow = self._linear(f"{name}.linear2", wide)
        return self._norm(f"{name}.norm2", self._add("Add", narrow, middle))
