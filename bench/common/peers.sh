# shellcheck shell=bash
# What the benchmarks with peers share: their options, the peers' environment and the build.
# Sourcing this file moves to the top of the repository.

caller=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

peers=
options=()
while (($#)); do
    case $1 in
    --peers) peers=${2:?--peers needs a folder} && shift ;;
    -h | --help) usage 0 ;;
    *) options+=("$1") ;;
    esac
    shift
done

install_peers() {
    heading "Installing PyTorch and JAX in $peers"
    rm -rf "$peers"
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$peers" --override-channels -c conda-forge \
            pytorch-cpu pip
    else
        install_packages python3-venv python3-dev
        PATH=/usr/bin:$PATH python3 -m venv "$peers"
        "$peers/bin/pip" install --quiet torch
    fi
    # Solved together with PyTorch, conda-forge's JAX holds both back to older releases.
    "$peers/bin/pip" install --quiet jax flax optax optuna transformers peft
    touch "$peers/complete"
}

# run_with_peers MODULE [TARGET]: builds traind and the CMake target TARGET, then replaces this
# shell with the Python module, in the caller's folder.
run_with_peers() {
    if [[ -z $peers ]]; then
        peers=$PWD/build-peers
        [[ -e $peers/complete ]] || install_peers
    fi
    build build-bench -DCMAKE_BUILD_TYPE=Release
    [[ -z ${2:-} ]] || cmake --build build-bench --target "$2"

    local repository=$PWD
    cd "$caller" || exit
    export PYTHONPATH=$repository PYTHONSAFEPATH=1 # the peers' processes inherit these
    exec "$peers/bin/python" -m "$1" \
        --traind "$repository/build-bench/bin/traind" "${options[@]}"
}
