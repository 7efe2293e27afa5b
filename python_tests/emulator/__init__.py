"""Runs the kernels' own source on the CPU, with csrc/hardware replaced by models of the instructions.

That tests indexing, barriers, epilogues, bindings and fp16 rounding without a GPU. It says nothing about the inline
assembly, the calls into the driver, or speed.
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pybind11
import torch

from d3gu_ext.ops.kernels import Kernels

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"


class EmulatedKernels(Kernels):
    def run(self, *launches):
        return self.run_on(0, launches)

    def empty(self, *shape, dtype=torch.float32):
        """Poisoned, so that an element which no kernel writes fails a test."""
        return torch.full(shape, torch.nan if dtype.is_floating_point else -12345).to(dtype)


def compiler():
    """A g++ that has _Float16, or None."""
    found = shutil.which("g++") if platform.system() == "Linux" else None
    return found if found and int(subprocess.check_output([found, "-dumpversion"]).split(b".")[0]) >= 12 else None


def build(cache):
    flags = ["-std=c++20", "-O2", "-march=native", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fPIC", "-shared"]
    flags += ["-fvisibility=hidden", f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    flags += ['-DD3GU_ARCHITECTURES="emulated"', *shlex.split(os.environ.get("CXXFLAGS", ""))]
    sources = sorted(path for folder in (CSRC, HERE / "hardware") for path in folder.rglob("*.*"))
    folder = cache / hashlib.sha256(b"".join([repr(flags).encode(), *map(Path.read_bytes, sources)])).hexdigest()[:16]
    library = folder / "_d3gu_kernels.so"
    if not library.exists():
        shutil.copytree(CSRC, folder, dirs_exist_ok=True)
        shutil.copytree(HERE / "hardware", folder / "hardware", dirs_exist_ok=True)
        includes = [f'#include "{path.name}"\n' for path in [*sorted(CSRC.glob("*.cu")), CSRC / "bindings.cpp"]]
        (folder / "all.cpp").write_text("".join(includes))
        subprocess.run([compiler(), *flags, f"-I{folder}", folder / "all.cpp", "-o", library], check=True)
    spec = importlib.util.spec_from_file_location("_d3gu_kernels", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
