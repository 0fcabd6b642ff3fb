# Sourced by the other scripts. Each `need_` function installs what is missing, and is quick
# when nothing is. All of their output goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
# Tools and models that only a checkout needs.
store=${KNOK_DEV_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/knok-run-dev}

CUDA_PACKAGES=(nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvcc-cu12==12.9.86 nvidia-cuda-cccl-cu12==12.9.27)

# pip only ever installs into folders of this project's own.
export PIP_ROOT_USER_ACTION=ignore

say() { echo "knok-run: $*" >&2; }

fail() {
    say "$@"
    exit 3
}

have() { command -v "$1" >/dev/null; }

# retry COMMAND..: for downloads, which can fail for a moment.
retry() {
    local pause
    for pause in 5 20; do
        "$@" && return
        say "trying again in $pause seconds"
        sleep $pause
    done
    "$@"
}

need_debian_packages() {
    local package missing=() sudo=(env)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID)); then
        have sudo || fail "as root, run: apt-get install ${missing[*]}"
        sudo=(sudo env)
    fi
    say "installing ${missing[*]}"
    # One broken source must not stop an installation that the others can serve.
    "${sudo[@]}" apt-get update -qq >&2 </dev/null || true
    "${sudo[@]}" DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2 </dev/null ||
        fail "cannot install them. If this release has no LLVM 22, add the LLVM project's APT repository"
}

need_llvm() {
    local prefix=${MLIR_SYS_220_PREFIX:-}
    if [[ -n $prefix ]]; then
        [[ -x $prefix/bin/llvm-config ]] || fail "MLIR_SYS_220_PREFIX is set, but $prefix has no bin/llvm-config"
    elif have apt-get; then
        need_debian_packages build-essential libmlir-22-dev mlir-22-tools llvm-22-dev libclang-22-dev \
            libpolly-22-dev libzstd-dev zlib1g-dev libxml2-dev clang-22
        prefix=/usr/lib/llvm-22
    elif have brew; then
        # Untested: this has never run on a Mac.
        prefix=$(brew --prefix llvm@22)
        [[ -d $prefix ]] || brew install llvm@22 zstd >&2
        export LIBRARY_PATH=${LIBRARY_PATH:+$LIBRARY_PATH:}$(brew --prefix)/lib
    else
        fail "install LLVM 22 with MLIR and libclang, and set MLIR_SYS_220_PREFIX to its prefix"
    fi
    export MLIR_SYS_220_PREFIX=$prefix TABLEGEN_220_PREFIX=$prefix LIBCLANG_PATH=${LIBCLANG_PATH:-$prefix/lib}
}

# need_python MODULE: `python3` can import it.
need_python() {
    python3 -c "import $1" 2>/dev/null && return
    if have apt-get; then
        need_debian_packages python3 python3-pip python3-venv
    elif have brew; then
        brew install python >&2
    else
        fail "install Python 3 with pip and venv"
    fi
}

# need_environment NAME: a Python environment in $store/NAME with tools/requirements/NAME.txt.
need_environment() {
    local folder=$store/$1 wanted=$root/tools/requirements/$1.txt
    cmp -s "$wanted" "$folder/requirements.txt" && return
    say "installing the Python packages in tools/requirements/$1.txt"
    # Apple's own Python is older.
    need_python tomllib
    need_python ensurepip
    python3 -m venv --clear "$folder" >&2 &&
        retry "$folder/bin/python" -m pip install --quiet --retries 2 --requirement "$wanted" >&2 &&
        cp "$wanted" "$folder/requirements.txt"
}

# run_tool NAME MODULE ARGUMENT..: runs tools.MODULE in the Python environment NAME.
run_tool() {
    # -P keeps the caller's working directory off the import path.
    PYTHONPATH=$root "$store/$1/bin/python" -P -m "tools.$2" "${@:3}"
}

# qemu-user, and as $arm_runner the program for Arm that IREE's makers publish.
need_emulation() {
    local version own
    version=$(sed -n 's/^pub const IREE_VERSION.* = "\(.*\)";/\1/p' "$root/runtime/src/program.rs")
    own=$store/iree-aarch64-$version
    need_debian_packages qemu-user libc6-arm64-cross libstdc++6-arm64-cross
    if [[ ! -d $own ]]; then
        need_python pip
        retry python3 -m pip install --quiet --no-deps --upgrade --target "$own.partial" --only-binary :all: \
            --platform manylinux_2_28_aarch64 --python-version 3.12 "iree-base-runtime==$version" >&2 ||
            fail "cannot install IREE's runtime for Arm"
        mv "$own.partial" "$own"
    fi
    arm_runner=$own/iree/_runtime_libs/iree-run-module
}

# Sets $llama_cpp to the folder of its programs.
need_llama_cpp() {
    llama_cpp=$store/llama.cpp/bin
    [[ ! -x $llama_cpp/llama-bench ]] || return 0
    have micromamba || fail "install micromamba, which installs llama.cpp from conda-forge"
    micromamba create --quiet --yes --prefix "$store/llama.cpp" --channel conda-forge 'llama.cpp=*=cpu*' >&2
}

# Mesa's drivers, of which one is a GPU in software. It starts in half the time unoptimised.
need_vulkan() {
    export GALLIVM_PERF=${GALLIVM_PERF-nopt}
    ! have apt-get || need_debian_packages libvulkan1 mesa-vulkan-drivers
}

# Makes `--backend metal-spirv` run on this CPU. Only the tests' build of $KNOK_BINARY can do so.
need_metal_harness() {
    need_debian_packages clang-22 python3
    export KNOK_METAL_HARNESS=$root/tools/metal/build.py
    [[ -z ${KNOK_BINARY:-} ]] || return 0
    need_build_tools
    run_cargo build --locked --workspace "$features" --features knok-run/macros --bins --examples >&2 ||
        fail "the build failed"
    export KNOK_BINARY=$target/debug/knok-run
}

# The headers that IREE's CUDA driver is built with. Nothing of CUDA is linked.
need_cuda_headers() {
    local own=$store/cuda
    if [[ -z ${IREE_CUDA_DEPS_DIR:-} && ! -d $own ]]; then
        say "installing CUDA's headers"
        need_python pip
        python3 -m pip install --quiet --no-deps --upgrade --target "$own.partial" "${CUDA_PACKAGES[@]}" >&2 ||
            fail "cannot install CUDA's headers"
        cp -r "$own.partial"/nvidia/cuda_{runtime,nvcc,cccl}/include "$own.partial"/nvidia/cuda_nvcc/nvvm "$own.partial"
        mv "$own.partial" "$own"
    fi
    export IREE_CUDA_DEPS_DIR=${IREE_CUDA_DEPS_DIR:-$own}
}

# Sets $features for cargo: CUDA where NVIDIA's driver is installed, unless KNOK_CUDA is 0 or 1.
need_runtime_tools() {
    have cargo || fail "install Rust 1.95 or later with rustup"
    # One of IREE's headers is generated by a Python script.
    need_python json
    export KNOK_IREE_BUILD_DIR=${KNOK_IREE_BUILD_DIR:-$target/iree}
    features=--features=
    if [[ ${KNOK_CUDA:-$(have nvidia-smi && echo 1)} == 1 ]]; then
        need_cuda_headers
        features=--features=knok-run/cuda
    fi
}

need_build_tools() {
    need_llvm
    need_runtime_tools
}

run_cargo() {
    # trybuild names a target folder of its own, and shares the folder of builds.
    (cd "$root" && CARGO_TARGET_DIR=$target CARGO_BUILD_BUILD_DIR=$target cargo "$@")
}

# Builds $binary, unless KNOK_BINARY names one, and installs the compiler that it runs.
need_binary() {
    binary=${KNOK_BINARY:-$target/release/knok-run}
    if [[ -z ${KNOK_BINARY:-} ]]; then
        need_build_tools
        local quiet=--quiet
        [[ -x $binary ]] || quiet=
        run_cargo build --release --locked --package knok-run-cli "$features" $quiet >&2 || fail "the build failed"
    fi
    if [[ -z ${KNOK_IREE_COMPILE:-} ]]; then
        have curl || need_debian_packages curl
        # For networks that reach only a package index.
        ! have apt-get || need_python pip
        "$binary" setup >/dev/null
    fi
}

# install_wheel NAME WHEEL: into the Python environment NAME, in place of any earlier build.
install_wheel() {
    "$store/$1/bin/python" -m pip uninstall --quiet --yes knok-run 2>/dev/null
    retry "$store/$1/bin/python" -m pip install --quiet "$2" >&2 || fail "cannot install $2"
}

# check_python_install FOLDER SOURCE: pip installs SOURCE into a new environment in FOLDER. The command
# and the package then work with an empty home, and with no other program on the path.
check_python_install() (
    mkdir "$1/python-use"
    cd "$1/python-use"
    cp "$root"/models/{digits.onnx,seven.png} .
    python3 -m venv environment
    retry environment/bin/python -m pip install --quiet "$2" || fail "pip cannot install $2"
    alone=(env -i HOME="$PWD" PATH="$PWD/environment/bin")
    "${alone[@]}" knok-run digits.onnx --input seven.png | grep "top     class 7 " ||
        fail "the command of $2 does not classify the picture"
    "${alone[@]}" python -c '
import knok_run, numpy
session = knok_run.InferenceSession("digits.onnx")
[scores] = session.run(None, {session.get_inputs()[0].name: numpy.zeros((1, 1, 16, 16), "f")})
assert scores.shape == (1, 10) and numpy.isfinite(scores).all()' || fail "the package of $2 does not run the model"
)
