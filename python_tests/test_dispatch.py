"""Choosing a form, and the guard on first use."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import emulator
import pytest
import torch

from d3gu_ext.ops import dispatch
from d3gu_ext.ops.check import check_kernels
from d3gu_ext.ops.kernels import Kernels

CPU = torch.device("cpu")
choose = dispatch._first_that_passes.__wrapped__


class Faulty(emulator.EmulatedKernels):
    def run(self, *launches):
        results = super().run(*launches)
        if launches[0].launcher is self.module.nearest and self.main_loop == "hopper":
            launches[0].arguments[-1].fields.index[-1] ^= 1  # one wrong index
        return results


def test_every_form_passes_the_check(form):
    outcomes = list(check_kernels(dispatch.kernels_for(form(torch.ones(1, 1))), form.device))
    assert len(outcomes) == 14
    assert [outcome for outcome in outcomes if not outcome.passed] == []


def test_a_main_loop_that_fails_its_check_gives_way_to_the_next(emulated_module, monkeypatch):
    hopper = Faulty(emulated_module, CPU, "hopper", 2)
    monkeypatch.setattr(dispatch, "load_kernels", lambda device: [hopper, replace(hopper, main_loop="portable")])
    with pytest.warns(RuntimeWarning, match="hopper kernels failed their check.*nearest"):
        assert choose(CPU, "best").main_loop == "portable"


def test_the_compiled_module_needs_no_torch_and_so_survives_a_change_of_it():
    pytest.importorskip("_d3gu_kernels")
    program = "import _d3gu_kernels; print(open('/proc/self/maps').read())"
    libraries = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "_d3gu_kernels" in libraries and "libtorch" not in libraries and "libc10" not in libraries


def test_the_switch(monkeypatch):
    monkeypatch.setattr(
        dispatch, "load_kernels", lambda d: [Kernels(None, d, name, 1) for name in ("hopper", "portable")]
    )
    monkeypatch.setattr(dispatch, "check_kernels", lambda kernels, device: [])
    assert choose(CPU, "best").main_loop == "hopper"
    assert choose(CPU, "portable").main_loop == "portable"
    assert choose(CPU, "off") is None
    with pytest.raises(ValueError, match="D3GU_KERNELS must be"):
        choose(CPU, "fast")


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (None, "no CUDA kernels.*pip install"),
        ("cudaErrorNoKernelImageForDevice", "built for sm_75, sm_90a, and the V100 is sm_70"),
        ("cudaErrorInsufficientDriver", "driver 580 or later.*CUDACXX"),
    ],
)
def test_unusable_kernels_give_one_warning_with_the_cause_and_the_cure(monkeypatch, failure, message):
    def launch(*arguments):
        raise RuntimeError(failure)

    card = SimpleNamespace(name="V100", major=7, minor=0, multi_processor_count=80)
    module = failure and SimpleNamespace(architectures="75-real 90a-real")
    monkeypatch.setitem(sys.modules, "_d3gu_kernels", module)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(Kernels, "launch", launch)
    with pytest.warns(RuntimeWarning, match=message) as caught:
        assert choose(CPU, "best") is None
    assert len(caught) == 1
