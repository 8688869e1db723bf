"""Compile the CUDA kernels without a GPU. Run it in an environment of the `cuda` dependency group.

It calls private functions of CuPy, whose version that group therefore pins.
"""

import runpy
from pathlib import Path

import cupy
from cuda.pathfinder import find_nvidia_header_directory
from cupy._core import core
from cupy.cuda.compiler import _NVRTCProgram
from cupyx.jit import _compile, _cuda_types

ARCHITECTURES = "sm_75", "sm_90", "sm_120"
KERNELS = runpy.run_path(Path(__file__).parents[3] / "src/qklab/simulation/gpu/cuda.py")
# NumPy's type codes of each kernel's array arguments and scalar arguments.
SIGNATURES = {"run_tiles": ("DDDdill", "iii"), "sum_outer_products": ("DDD", "llll")}


def compile_kernel(name, architecture):
    array_codes, scalar_codes = SIGNATURES[name]
    types = [_cuda_types.CArray(code, 1, True, True) for code in array_codes]
    types += map(_cuda_types.Scalar, scalar_codes)
    attributes = ['extern "C"', "__global__"]
    code = _compile.transpile(KERNELS[name]._func, attributes, "cuda", types, _cuda_types.void).code
    headers = "".join(f"#include <{header}>\n" for header in core._cupy_header_list)
    directories = core._get_header_dir_path(), find_nvidia_header_directory("cudart")
    options = [f"-arch={architecture}", "--std=c++17", "--device-as-default-execution-space"]
    options += [f"-I{directory}" for directory in directories]
    options += [*core._get_cccl_include_options(), "-DCUPY_JIT_MODE"]
    return _NVRTCProgram(headers + code, method="cubin").compile(options)[0]


if __name__ == "__main__":
    for name, value in KERNELS.items():
        if isinstance(value, type(KERNELS["run_tiles"])) and not name.startswith("_"):
            for architecture in ARCHITECTURES:
                size = len(compile_kernel(name, architecture))
                print(f"CuPy {cupy.__version__}: {name} for {architecture}, {size:,} bytes")
