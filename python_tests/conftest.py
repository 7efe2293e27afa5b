"""The `form` fixture runs one test body through every form of the primitives that this machine has."""

from dataclasses import dataclass

import emulator
import pytest
import torch
from hypothesis import HealthCheck, settings

from d3gu_ext.ops import dispatch, library

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck), database=None
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tests are small, and threads that wait for a busy core slow them severalfold

FORMS = ["cpu-torch", "emulated-hopper", "emulated-portable"]
if torch.cuda.is_available():
    FORMS += ["cuda-torch", "cuda-hopper", "cuda-portable"]


@dataclass(frozen=True)
class Form:
    device: torch.device
    fp16: bool  # whether products go through the tensor cores

    def __call__(self, thing):
        return thing.to(self.device)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("D3GU_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def blank_plots(monkeypatch):
    """Every run ends with a report, and drawing takes longer than these runs. test_report.py overrides this."""
    for name, blank in {"curves": "", "stacked_bars": "", "pool_maps": ("", "")}.items():
        monkeypatch.setattr(f"d3gu_ext.report.plots.{name}", lambda *_, blank=blank: blank)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def emulated_module(pytestconfig):
    if not emulator.compiler():
        pytest.skip("emulating the kernels needs Linux and g++ 12 or later")
    return emulator.build(pytestconfig.cache.mkdir("emulator"))


@pytest.fixture(params=FORMS)
def form(request, monkeypatch):
    place, main_loop = request.param.split("-")
    device = torch.device("cuda:0" if place == "cuda" else "cpu")
    if main_loop == "torch":
        kernels = None
    elif place == "emulated":
        kernels = emulator.EmulatedKernels(request.getfixturevalue("emulated_module"), device, main_loop, 2)
    else:
        # Taken without the guard, which would hide a broken kernel behind the torch form.
        kernels = next((each for each in dispatch.load_kernels(device) if each.main_loop == main_loop), None)
        if kernels is None:
            pytest.skip("the Hopper main loop needs an sm_90 card")
    for module in (dispatch, library):
        monkeypatch.setattr(module, "kernels_for", lambda rows: None if rows.dtype == torch.float64 else kernels)
    return Form(device, kernels is not None)
