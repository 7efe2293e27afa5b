#!/usr/bin/env bash
# Installs the package from a wheel, an sdist and a git URL, with pip and with uv, and runs the demo after each.
#
# torch is most of an environment, so each installer gets one, in which only the package is replaced. The kernels are
# compiled for one card unless CUDAARCHS names others. The git URL gives the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
repository="git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export CUDAARCHS=${CUDAARCHS:-80-real} D3GU_CACHE=$work/cache PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

python3 -m venv tools
tools/bin/pip install build uv
tools/bin/python -m build --outdir dist "$checkout" > build.log 2>&1 || { cat build.log; exit 1; }

create_with_pip() { python3 -m venv environment; }
create_with_uv() { tools/bin/uv venv --quiet --python tools/bin/python environment; }
run_pip() { PIP_YES=1 environment/bin/pip "$@"; }
run_uv() { tools/bin/uv pip "$@" --quiet --python environment; }

check_contents() {
    environment/bin/python - << 'PYTHON'
import sys
from importlib.metadata import files

names = {file.name for file in files("d3gu_ext")}
if missing := {"py.typed", "LICENSE", "CITATION.cff"} - names:
    sys.exit(f"the package lacks {missing}")
if sys.platform == "linux":
    import _d3gu_kernels
PYTHON
}

for installer in pip uv; do
    "create_with_$installer"
    for source in "$work"/dist/*.whl "$work"/dist/*.tar.gz "$repository"; do
        "run_$installer" install "$source"
        check_contents
        environment/bin/d3gu-run demo --out demo > demo.log 2>&1 || { cat demo.log; exit 1; }
        echo "ok: $installer install ${source#"$work"/}"
        "run_$installer" uninstall d3gu_ext
        rm -r demo
    done
    rm -rf environment
done
