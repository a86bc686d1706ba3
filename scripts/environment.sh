# Sourced by the other scripts: a virtual environment in .venv, with gpukern installed in it.
# PYTHON chooses the interpreter, GPUKERN_VENV the folder, and GPUKERN_CUDA (cuda12, cuda13 or none) the GPU extra.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${GPUKERN_VENV:-$root/.venv}
bin=$venv/bin
case ${OSTYPE:-} in msys* | cygwin*) bin=$venv/Scripts ;; esac

fail() {
    echo "gpukern: $*" >&2
    exit 1
}

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail "Python 3.11 or newer is needed; set PYTHON to one"
}

# Prints the extra that suits the NVIDIA driver, or "none".
cuda_extra() {
    if [ -n "${GPUKERN_CUDA:-}" ]; then
        case $GPUKERN_CUDA in
            cuda12 | cuda13 | none) echo "$GPUKERN_CUDA" ;;
            *) fail "GPUKERN_CUDA must be cuda12, cuda13 or none, not $GPUKERN_CUDA" ;;
        esac
        return
    fi
    local card
    card=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) || card=
    # CUDA 13 needs driver 580 and a card of compute capability 7.5; CUDA 12 needs driver 525.
    echo "$card" | awk -F', *' 'NR == 1 {
        print ($1 + 0 >= 580 && $2 + 0 >= 7.5 ? "cuda13" : $1 + 0 >= 525 ? "cuda12" : "none")
    }'
}

make_venv() {
    local python
    "$bin/python" -c 'import pip' 2>/dev/null && return
    python=$(find_python)
    "$python" -m venv "$venv" || fail "could not make $venv (on Debian and Ubuntu, install python3-venv)"
}

# uv installs several times as fast as pip, but does not read pip's settings, so only the checks add it.
add_uv() {
    [ -x "$bin/uv" ] && return
    make_venv
    "$bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
}

# install EXTRAS: does nothing if they are installed and pyproject.toml has not changed since.
install() {
    local stamp=$venv/installed-$1 installer=("$bin/python" -m pip install --disable-pip-version-check)
    cmp -s "$root/pyproject.toml" "$stamp" && return
    make_venv
    [ ! -x "$bin/uv" ] || installer=("$bin/uv" pip install --python "$bin/python")
    echo "Installing gpukern[$1] into $venv" >&2
    (cd "$root" && "${installer[@]}" --quiet --editable ".[$1]" >&2)
    cp "$root/pyproject.toml" "$stamp"
}

# Only the full tests need PyTorch, which is large. It pins NVIDIA's libraries, so ours are installed again after it.
add_torch() {
    make_venv
    "$bin/python" -m pip show --quiet torch 2>/dev/null && return
    echo "Installing PyTorch into $venv" >&2
    "$bin/python" -m pip install --quiet --disable-pip-version-check torch==2.13.0 >&2
    rm -f "$venv"/installed-*
}

# Only the full tests need VTK, which is large too. It reads back what is written for ParaView.
add_vtk() {
    make_venv
    "$bin/python" -m pip show --quiet vtk 2>/dev/null && return
    echo "Installing VTK into $venv" >&2
    "$bin/python" -m pip install --quiet --disable-pip-version-check --no-deps "vtk>=9.3" >&2
}

install_for_tests() {
    local cuda
    cuda=$(cuda_extra)
    case $cuda in
        none) install test ;;
        cuda12) install cuda12,test-tools ;;
        cuda13) install cuda13,test ;;
    esac
}
