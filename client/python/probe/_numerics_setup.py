"""Lists the installed packages and the environment variables that can change a job's numbers.

Both lists are fixed, so no secret and no path is recorded. No package is imported.
"""

import contextlib
import functools
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import torch

# With these two limits an Environment stays within the 16 KiB that a server takes.
MOST_PACKAGES = 64
LONGEST_TEXT = 64

_PACKAGES = re.compile(
    r"""
    torch-?(ao|audio|vision|npu|xla|rec|titan|tune) | (pytorch-)?triton(-\w+)? | numpy | scipy
    | transformers | tokenizers | accelerate | peft | trl | diffusers | timm | (pytorch-)?lightning
    | deepspeed | megatron-core | mindspeed | apex | fairscale | vllm | sglang
    | transformer-engine(-\w+)? | flash-attn(-\d)? | flashinfer-python | xformers | liger-kernel
    | bitsandbytes | unsloth | mamba-ssm | causal-conv1d | fbgemm-gpu | deep-(ep|gemm)
    | intel-extension-for-pytorch | mkl | onednn
    | nvidia-(cublas|cudnn|cufft|curand|cusolver|cusparse|cusparselt|nccl|cuda-runtime)(-cu\d+)?
    """,
    re.VERBOSE,
)

VARIABLES = (
    # Threads and instruction sets, which decide the order of sums on the CPU.
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "DNNL_DEFAULT_FPMATH_MODE",
    # The order of sets, and so of the data or the parameters that come from one.
    "PYTHONHASHSEED",
    # NVIDIA's libraries.
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLASLT_WORKSPACE_SIZE",
    "DISABLE_ADDMM_CUDA_LT",
    "TORCH_BLAS_PREFER_CUBLASLT",
    "TORCH_LINALG_PREFER_CUSOLVER",
    "TORCH_CUDNN_V8_API_DISABLED",
    "TORCH_CUDNN_SDPA_ENABLED",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_NVLS_ENABLE",
    "NCCL_COLLNET_ENABLE",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
    "TORCH_NCCL_AVOID_RECORD_STREAMS",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO",
    "NVTE_FLASH_ATTN",
    "NVTE_FUSED_ATTN",
    "NVTE_APPLY_QK_LAYER_SCALING",
    "FLASH_ATTENTION_DETERMINISTIC",
    # AMD's.
    "TORCH_BLAS_PREFER_HIPBLASLT",
    "HIPBLASLT_ALLOW_TF32",
    "PYTORCH_TUNABLEOP_ENABLED",
    "ROCBLAS_INTERNAL_FP16_ALT_IMPL",
    "MIOPEN_DEBUG_CONVOLUTION_ATTRIB_FP16_ALT_IMPL",
    "MIOPEN_FIND_MODE",
    # Ascend's and Apple's.
    "HCCL_DETERMINISTIC",
    "HCCL_ALGO",
    "LCCL_DETERMINISTIC",
    "CLOSE_MATMUL_K_SHIFT",
    "INF_NAN_MODE_ENABLE",
    "ASCEND_LAUNCH_BLOCKING",
    "PYTORCH_MPS_FAST_MATH",
    # The compilers.
    "TORCHDYNAMO_DISABLE",
    "TORCH_COMPILE_DISABLE",
    "TORCHINDUCTOR_MAX_AUTOTUNE",
    "TORCHINDUCTOR_MAX_AUTOTUNE_GEMM",
    "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING",
    "TORCHINDUCTOR_EMULATE_PRECISION_CASTS",
    "TORCHINDUCTOR_USE_FAST_MATH",
    "TORCHINDUCTOR_DETERMINISTIC",
    "TORCHINDUCTOR_FREEZING",
    "TRITON_INTERPRET",
    "TRITON_F32_DEFAULT",
    "TRITON_DEFAULT_FP_FUSION",
    "XLA_USE_BF16",
    "XLA_DOWNCAST_BF16",
    # Trainers.
    "ACCELERATE_MIXED_PRECISION",
)


def _bounded(text: str) -> str:
    """The text in ASCII. A long one is cut, and ends with a checksum of the whole."""
    plain = ascii(text)[1:-1]
    if len(plain) <= LONGEST_TEXT:
        return plain
    return f"{plain[: LONGEST_TEXT - 11]}...{zlib.crc32(plain.encode()):08x}"


def _version_inside(record: Path) -> str:
    """Reads the version of a package that was installed from its sources."""
    with contextlib.suppress(OSError):
        text = (record / "PKG-INFO" if record.is_dir() else record).read_text(errors="replace")
        if found := re.search(r"^Version: *(\S+)", text, re.MULTILINE):
            return found[1]
    return "unknown"


def _installed_in(folder: str) -> Iterator[tuple[str, str]]:
    """Goes by the names of the installers' records, such as "flash_attn-2.8.3.dist-info"."""
    try:
        entries = os.listdir(folder or ".")
    except (OSError, TypeError, ValueError):
        return
    for entry in sorted(e for e in entries if str(e).endswith((".dist-info", ".egg-info"))):
        spelt, _, rest = entry.rpartition(".")[0].partition("-")
        name = re.sub(r"[_.]+", "-", spelt).lower()
        if _PACKAGES.fullmatch(name):
            yield name, rest.partition("-")[0] or _version_inside(Path(folder, entry))


@functools.cache
def packages() -> dict[str, str]:
    """The versions by name. It always has torch, which shows a reader that the list was made."""
    found = {"torch": _bounded(str(torch.__version__))}
    for folder in sys.path:
        for name, version in _installed_in(folder):
            if len(found) < MOST_PACKAGES:
                found.setdefault(_bounded(name), _bounded(version))
    return found


def variables() -> dict[str, str]:
    """Those of VARIABLES that are set."""
    return {name: _bounded(os.environ[name]) for name in VARIABLES if name in os.environ}
