"""The environment of the nursery: an allow-list, so that no key can reach task or candidate."""

import os
from pathlib import Path

SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH"),
    *("CUDA_HOME", "CUDA_PATH", "CUTLASS_PATH", "ROCM_PATH", "HIP_PATH", "HIP_DEVICE_LIB_PATH"),
    *("TRITON_PTXAS_PATH", "TRITON_LIBCUDA_PATH", "WARPWRIGHT_LLVM_PATH"),
)
"""Variables that say where tools, libraries and headers are. What they name may be read."""

_PASSED_ON = (*SEARCH_PATHS, "PYTHONHOME", "CC", "CXX", "LANG", "LC_ALL", "TMPDIR")


def scrubbed_environment(gpu_uuid: str | None) -> dict[str, str]:
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    packages = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return environment | {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in packages),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local")),
        "CUDA_VISIBLE_DEVICES": gpu_uuid or "",
        # A process that has run a thread pool cannot fork safely.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "USER": "warpwright",
    }
