"""The matrix products of a frozen backbone, in ONNX Runtime. It is fast on every maker's CPU."""

import os
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgl_hin.text.backbone import Precision
from pgl_hin.text.kernels import in_bytes

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# Processors without VNNI add products in 16 bits, which the full range of a byte would overflow.
_WEIGHT_LEVELS = 63
_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
_IN_FLOATS = "linear (float[rows, width] x) => (float[rows, size] y) { y = MatMul(x, matrix) }"
_IN_BYTES = """
    linear (uint8[rows, width] x) => (int32[rows, size] y) { y = MatMulInteger(x, matrix, zero) }
"""


def import_onnxruntime() -> ModuleType:
    """ONNX Runtime without its telemetry, which would report each session to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It reads this when it is imported.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # The program may have imported it already.
    module: ModuleType = onnxruntime
    return module


def _session(graph: str, **constants: np.ndarray) -> "InferenceSession":
    """Each run uses one thread, so that callers can run several side by side."""
    from onnx import numpy_helper, parser

    onnxruntime, model = import_onnxruntime(), parser.parse_model(_HEADER + graph)
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # With memory of its own, each session would push the others' out of the processor's cache.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


class Product(NamedTuple):
    """A linear layer's result is `sums * row_steps[:, None] * column_steps + bias`.

    The kernel that follows works that out, while it passes over the sums anyway.
    """

    sums: np.ndarray
    row_steps: np.ndarray
    column_steps: np.ndarray
    bias: np.ndarray


class Linear:
    """A linear layer. In int8, each row of its input and each column of its matrix has a step.

    ONNX Runtime's own quantisation has one step for a whole batch. That is coarser, and would make
    a text's vector depend on the texts beside it.
    """

    def __init__(self, matrix: np.ndarray, bias: np.ndarray, precision: Precision) -> None:
        self._bias, self._is_exact = np.array(bias), precision == "float32"
        if self._is_exact:
            self._steps = np.ones_like(self._bias)
            self._session = _session(_IN_FLOATS, matrix=matrix)
        else:
            self._steps = np.abs(matrix).max(axis=0).clip(1e-20) / np.float32(_WEIGHT_LEVELS)
            rounded = np.rint(matrix / self._steps).astype(np.int8)
            self._session = _session(_IN_BYTES, matrix=rounded, zero=np.array(128, np.uint8))

    def __call__(self, x: np.ndarray) -> Product:
        x, row_steps = (x, np.ones(len(x), np.float32)) if self._is_exact else in_bytes(x)
        return Product(self._session.run(["y"], {"x": x})[0], row_steps, self._steps, self._bias)
