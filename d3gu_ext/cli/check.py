"""`d3gu-run check`."""

import typer


def check() -> None:
    """Test every kernel against float64 on this machine's GPU."""
    import torch
    from rich.console import Console
    from rich.table import Table

    from d3gu_ext.ops.check import check_kernels
    from d3gu_ext.ops.dispatch import KernelsUnavailable, built_architectures, load_kernels
    from d3gu_ext.ops.kernels import Kernels

    console = Console(markup=False, highlight=False)
    device = torch.device("cpu")
    forms: list[Kernels | None] = [None]
    missing = False
    try:
        if torch.cuda.is_available():
            device = torch.device("cuda", torch.cuda.current_device())
            forms = [*load_kernels(device), None]
        console.print(f"The kernels are built for sm_{', sm_'.join(built_architectures())}.")
    except KernelsUnavailable as reason:
        console.print(f"Only plain torch can run: {reason}.")
        missing = device.type == "cuda"
    if device.type == "cpu":
        console.print("torch finds no CUDA GPU, so no kernel was run. This checks the torch forms on the CPU.")

    title = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    table = Table("form", "case", "relative error", "limit", "result", title=f"{title}, torch {torch.__version__}")
    failed = False
    for kernels in forms:
        for outcome in check_kernels(kernels, device):
            form, result = kernels.main_loop if kernels else "torch", "ok" if outcome.passed else "FAILED"
            table.add_row(form, outcome.name, f"{outcome.error:.1e}", f"{outcome.limit:.0e}", result)
            failed |= not outcome.passed
    console.print(table)
    if failed or missing:
        raise typer.Exit(1)
