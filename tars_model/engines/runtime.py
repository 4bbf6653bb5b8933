"""Decides where and how a model runs."""

import logging
import math
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol, get_args

import numpy as np

from tars_model.errors import InputError
from tars_model.tokens.sequences import Sequences

Device = Literal["auto", "cpu", "cuda"]
# "fastest" is int8 on a CPU, for any model that can run in it.
Dtype = Literal["auto", "fastest", "float32", "float16", "bfloat16", "int8"]
EngineName = Literal["auto", "torch", "stock"]
ONNX_DTYPES = ("float32", "int8")
GPU_TOKEN_BUDGET = 32_768
OVERFLOW_WARNING = "The model overflows in float16, so it runs in %s from here on."

# Unless this is set before it is imported, torch sends some products on a GPU to Triton, which needs a C compiler.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
log = logging.getLogger("tars")


class Engine(Protocol):
    """Something that runs a network over sequences of tokens."""

    def run(self, sequences: Sequences) -> np.ndarray:
        """Return the network's output for each sequence, in their order. There is at least one sequence."""


@dataclass(kw_only=True)
class Runtime:
    """The device, precision and engine of a model. An engine changes `dtype` if the model overflows in float16."""

    device: str
    dtype: str
    threads: int
    engine: EngineName
    dtype_after_overflow: str = "bfloat16"
    has_overflowed: bool = False
    # Whether tars chose a coarse dtype by itself, so that a model which cannot run in it takes float32.
    may_be_finer: bool = False

    @classmethod
    def choose(
        cls,
        device: Device = "auto",
        dtype: Dtype = "auto",
        threads: int | None = None,
        engine: EngineName = "auto",
        harmless: Sequence[str] = (),
    ) -> "Runtime":
        """Return the runtime for these settings on this machine, with each "auto" device and type decided.

        `harmless` has the coarse types in which the model is known to keep its decisions.
        """
        for name, value, kind in [("device", device, Device), ("dtype", dtype, Dtype), ("engine", engine, EngineName)]:
            if value not in get_args(kind):
                raise InputError(f"The {name} {value!r} is unknown. Choose from {', '.join(get_args(kind))}.")
        on_gpu = device != "cpu" and has_cuda()
        if device == "cuda" and not on_gpu:
            raise no_gpu()
        if device == "auto" and not on_gpu:
            _warn_of_unused_gpu()
        if on_gpu and dtype == "int8":
            raise InputError("--dtype int8 is for CPUs, and this would run on a GPU. Add --device cpu.")
        is_open = dtype in ("auto", "fastest")
        chosen: str = dtype
        if is_open and on_gpu:
            chosen = "float16"
        elif is_open:
            chosen = _fastest_on_cpu(["int8"] if dtype == "fastest" else harmless) if engine == "auto" else "float32"
        device = "cuda" if on_gpu else "cpu"
        return cls(device=device, dtype=chosen, threads=threads or usable_cores(), engine=engine, may_be_finer=is_open)


def _fastest_on_cpu(allowed: Sequence[str]) -> str:
    """Return the fastest of float32 and the allowed types. On every CPU that was measured, int8 was the fastest."""
    if "int8" in allowed:
        return "int8"
    return "bfloat16" if "bfloat16" in allowed and cpu_has_bfloat16() else "float32"


def cpu_has_bfloat16() -> bool:
    """Return whether this CPU computes in bfloat16. Others emulate it, which is slower than float32."""
    import torch

    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.backends.mkldnn.is_available()


def no_gpu() -> InputError:
    """Return the error for `--device cuda` where there is no usable GPU."""
    return InputError(
        f"The device 'cuda' was asked for, but there is no GPU that torch can use. {_gpu_problem()}Use --device cpu."
    )


def has_cuda() -> bool:
    """Return whether this machine has a GPU that torch can use."""
    # Importing torch takes seconds, so first look for any sign of a driver.
    if not (os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg") or shutil.which("nvidia-smi")):
        return False
    import torch

    if not torch.cuda.is_available():
        return False
    # A build has no kernels for GPUs older than its oldest architecture.
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(map(int, re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))), default=0)


def _gpu_problem() -> str:
    """Return sentences on why torch cannot use the GPU that the driver lists, or nothing if it lists none."""
    program = shutil.which("nvidia-smi")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not program or is_hidden or subprocess.run([program, "--list-gpus"], capture_output=True).returncode:
        return ""
    import torch

    if torch.version.cuda is None:
        return "This machine has a GPU, but its torch is the CPU build. Install a CUDA build from pytorch.org. "
    return (
        f"This machine's GPU or its driver is too old for torch's build for CUDA {torch.version.cuda} (CUDA 13 needs "
        "driver 580 or later, and a T4 or newer). Update the driver, or install a build for an earlier CUDA. "
    )


@cache  # so that a process warns once
def _warn_of_unused_gpu() -> None:
    if problem := _gpu_problem():
        log.warning("%sThe model runs on the CPU.", problem)


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpu_width_step(max_length: int) -> int:
    """Return the multiple that inputs are padded to, so that a GPU sees few shapes and none past the limit."""
    return math.gcd(8, max_length)


def in_order(batches: list[np.ndarray], outputs: np.ndarray) -> np.ndarray:
    """Put outputs that came batch by batch back in the order of their sequences."""
    ordered = np.empty_like(outputs)
    ordered[np.concatenate(batches)] = outputs
    return ordered
