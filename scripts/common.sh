# shellcheck shell=bash
# Sourced by the other scripts. It moves to the repository's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache_folder=${XDG_CACHE_HOME:-$HOME/.cache}/grappe
build_packages=(
  ca-certificates g++ cmake ninja-build pkg-config ccache
  libcli11-dev libcurl4-openssl-dev libdnnl-dev libfmt-dev libhwy-dev libpcre2-dev
  libsimdjson-dev libtomlplusplus-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev
  libcpp-httplib-dev libssl-dev libzstd-dev zlib1g-dev libisal-dev libprotozero-dev prometheus-cpp-dev
  libarchive-dev libexpat1-dev libgtest-dev libgmock-dev
)

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 2
}

# one_at_a_time NAME waits for other scripts that install the same. `exec {lock}>&-` lets them go on.
one_at_a_time() {
  mkdir -p "$cache_folder"
  exec {lock}>"$cache_folder/$1.lock"
  flock "$lock"
}

# Installs the Debian packages that are missing. On other systems it names them.
need_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This is not Debian, so nothing is installed. Needed are the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  local lock
  one_at_a_time packages
  say "Installing${as_root[*]:+ through sudo}: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null {lock}>&-
  exec {lock}>&-
}

# One job for each core, as far as there are 2 GB of memory for each.
job_count() {
  local cores by_memory
  cores=$(nproc)
  by_memory=$(awk '/^MemTotal/ { print int($2 / 2000000) }' /proc/meminfo)
  echo $((by_memory < 1 ? 1 : by_memory < cores ? by_memory : cores))
}

# need_wheel NAME VERSION sets $wheel to a folder with that package of PyPI unpacked, for the C++
# headers and libraries in it. Where it cannot be had, the build goes on and leaves that part out.
need_wheel() {
  wheel=$cache_folder/$1-$2
  local lock
  one_at_a_time "$1"
  [[ -e $wheel/ready ]] || fetch_wheel "$@"
  exec {lock}>&-
}

fetch_wheel() {
  python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip
  say "Fetching $1 into $wheel"
  if python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --python-version 3.11 --dest "$wheel" "$1==$2" >&2; then
    python3 -m zipfile -e "$wheel"/*.whl "$wheel"
    rm "$wheel"/*.whl
    touch "$wheel/ready"
  fi
}

# configure PRESET [OPTION...]. Where CI is set, warnings are errors and no part may be left out.
configure() {
  need_packages "${build_packages[@]}"
  local options=("${@:2}") wheel
  [[ -z ${CI:-} ]] || options+=(-DGRAPPE_WERROR=ON -DGRAPPE_PARQUET=ON)
  need_wheel pyarrow 27.0.0 # Debian has no Arrow
  options+=("-DGRAPPE_PYARROW=$wheel/pyarrow")
  if command -v nvcc >/dev/null; then
    need_packages libboost-context-dev
    need_wheel nvidia-cudnn-frontend 1.18.0 # which the toolkit lacks
    local includes=$wheel/include
    need_wheel nvidia-cutlass 4.2.0.0
    options+=("-DCMAKE_INCLUDE_PATH=$includes;$wheel/cutlass_library/source/include")
    [[ -z ${CI:-} ]] || options+=(-DGRAPPE_CUDA=ON)
  fi
  cmake --preset "$1" --log-level=WARNING "${options[@]}" >/dev/null
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  configure "$preset"
  cmake --build --preset "$preset" --parallel "$(job_count)" ${1:+--target "$@"} >&2
}

# Prints the libraries that programs load, but for NVIDIA's and the C runtime.
libraries_of() {
  ldd "$@" | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -Ev '/(lib(c|m|dl|rt|pthread|resolv)\.so|ld-linux|libcu(da|blas|dnn)|libnccl|libnv)'
}

# Sets $python to an interpreter with PyTorch, transformers and the Python linters: $GRAPPE_PYTHON,
# or one that is installed once into the user's cache.
need_python() {
  python=${GRAPPE_PYTHON:-}
  [[ -z $python ]] || return 0
  local folder requirements=scripts/python-requirements.txt lock
  folder=$cache_folder/python-$(cksum <$requirements | cut -d ' ' -f 1)
  python=$folder/bin/python
  one_at_a_time python
  [[ -e $folder/ready ]] || install_python "$folder" $requirements
  exec {lock}>&-
}

install_python() {
  local folder=$1 requirements=$2 packages
  say "Installing PyTorch, transformers and the Python linters into $folder"
  rm -rf "$folder"
  if command -v micromamba >/dev/null; then
    # conda-forge has a PyTorch without the gigabytes of GPU libraries.
    mapfile -t packages < <(sed '/# PyPI/d; s/^torch=/pytorch-cpu=/' "$requirements")
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge python=3.12 pip "${packages[@]}" >&2
    mapfile -t packages < <(sed -n 's/ *# PyPI.*//p' "$requirements")
    "$python" -m pip install --quiet --root-user-action ignore "${packages[@]}" >&2
  else
    need_packages python3-venv python3-dev
    python3 -m venv "$folder"
    "$python" -m pip install --quiet --requirement "$requirements" >&2
  fi
  touch "$folder/ready"
}

# need_server PROGRAM PACKAGE puts a Debian package's programs on the path. Installing it would also
# start a server for the whole machine.
need_server() {
  command -v "$1" >/dev/null && return
  local folder=$cache_folder/$1 lock
  if [[ ! -x $folder/usr/bin/$1 ]]; then
    say "Unpacking Debian's $2 into $folder"
    mkdir -p "$folder"
    one_at_a_time packages
    ((EUID != 0)) || apt-get update -qq >&2
    (cd "$folder" && apt-get download -qq "$2" && dpkg-deb -x "$2"_*.deb .) >&2
    exec {lock}>&-
  fi
  export PATH=$folder/usr/bin:$PATH
}

# Sets $sysroot to a folder with the arm64 builds of the libraries. apt keeps its lists for them in
# that folder too, so the system's own packages are left alone.
need_arm_sysroot() {
  need_packages "${build_packages[@]}" g++-aarch64-linux-gnu qemu-user
  sysroot=$cache_folder/arm64-$(cksum <<<"${build_packages[*]}" | cut -d ' ' -f 1)
  [[ ! -e $sysroot/ready ]] || return 0
  say "Unpacking Debian's arm64 libraries into $sysroot"
  local state=$sysroot/apt libraries package
  mkdir -p "$state/lists/partial" "$state/archives/partial"
  touch "$state/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o Debug::NoLocking=1)
  mapfile -t libraries < <(printf '%s\n' "${build_packages[@]}" | grep -e '-dev$')
  "${apt[@]}" update >&2
  "${apt[@]}" install --yes --download-only --no-install-recommends "${libraries[@]}" libgomp1 >&2
  for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$sysroot"; done
  rm -r "$state"
  # Links to absolute paths would lead out of the folder.
  find "$sysroot" -type l -lname '/*' -printf '%l\0%p\0' |
    while IFS= read -r -d '' target && IFS= read -r -d '' link; do ln -sfn "$sysroot$target" "$link"; done
  touch "$sysroot/ready"
}

# What scripts/testbed needs.
need_testbed() {
  ((EUID == 0)) || die "this makes network namespaces, and so needs root. Run it through sudo"
  need_packages iproute2 util-linux hostname mount curl openssl etcd-client bindfs faketime
  need_server etcd etcd-server
}

# Its daemons know each other by fixed paths. Without /etc/slurm/slurm.conf their services stay off.
need_slurm() {
  need_packages slurm-client slurmctld slurmd munge
  need_from_conda apptainer apptainer
  export PATH=$PATH:$programs
}

# need_from_conda NAME PACKAGE... installs programs that Debian lacks, and sets $programs to their folder.
need_from_conda() {
  local folder=$cache_folder/$1
  if [[ ! -e $folder/ready ]]; then
    command -v micromamba >/dev/null ||
      die "$1 comes from conda-forge. Install micromamba (see mamba.readthedocs.io), and run this again"
    say "Installing $1 from conda-forge into $folder"
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "${@:2}" >&2
    touch "$folder/ready"
  fi
  programs=$folder/bin
}

need_minio() {
  need_packages curl
  need_from_conda minio minio-server
  export PATH=$PATH:$programs
}

need_kubernetes() {
  need_from_conda kubernetes-1.34 kubernetes-server=1.34 kubernetes-client=1.34
  export PATH=$programs:$PATH
}

# The toolkit may lack it, and the disassembler that it calls.
need_cuobjdump() {
  local name wheel
  for name in cuobjdump nvdisasm; do
    need_wheel nvidia-cuda-$name 13.2.86
    chmod +x "$wheel/nvidia/cu13/bin/$name"
    export PATH=$wheel/nvidia/cu13/bin:$PATH
  done
}

# What exports are tested against. After need_python.
need_model_users() {
  need_from_conda llama.cpp-9222 'llama.cpp=9222=cpu*'
  export LLAMA_SERVER=$programs/llama-server
  export TRANSFORMERS_4=$cache_folder/transformers-4.57
  [[ ! -e $TRANSFORMERS_4/ready ]] || return 0
  "$python" -m pip install --quiet --root-user-action ignore --upgrade --no-deps --target "$TRANSFORMERS_4" \
    'transformers==4.57.*' 'tokenizers==0.22.*' 'huggingface_hub==0.36.*' requests urllib3 charset_normalizer >&2
  touch "$TRANSFORMERS_4/ready"
}

# Sets $TRACKERS to a folder with the MLflow server and W&B's client. Their dependencies conflict with
# those of the references, so they have an environment of their own. After need_python.
need_trackers() {
  export TRACKERS=$cache_folder/mlflow-3.19-wandb-0.32
  [[ ! -e $TRACKERS/ready ]] || return 0
  say "Installing MLflow and W&B into $TRACKERS"
  "$python" -m venv --clear "$TRACKERS"
  "$TRACKERS/bin/python" -m pip install --quiet 'mlflow==3.19.*' 'wandb==0.32.*' >&2
  touch "$TRACKERS/ready"
}

# Writes Debian's fortunes into FOLDER as train.txt and, for every fiftieth, held_out.txt. The short
# ones also go into sayings.csv, each as the answer to a request for its topic.
write_fortunes() {
  local folder=$1 source=${FORTUNES:-/usr/share/games/fortunes} files
  [[ -n ${FORTUNES:-} ]] || need_packages fortunes
  [[ -d $source ]] || die "there is no $source. Install fortunes, or set FORTUNES to its folder"
  [[ ! -s $folder/train.txt || ! -s $folder/sayings.csv ]] || return 0
  mkdir -p "$folder"
  mapfile -t files < <(find "$source" -maxdepth 1 -type f ! -name '*.*' ! -name '*art' | LC_ALL=C sort)
  cat "${files[@]}" | LC_ALL=C tr -cd '\11\12\40-\176' | folder=$folder awk '
    /^%$/ { $0 = ""; ends = 1 }
    { print > (ENVIRON["folder"] "/" (count % 50 == 49 ? "held_out.txt" : "train.partial")) }
    ends { count++; ends = 0 }'
  LC_ALL=C awk '
    BEGIN { print "prompt,completion" }
    !/^%$/ { text = text " " $0; next }
    { gsub(/[^!-~]+/, " ", text); sub(/ $/, "", text); gsub(/"/, "\"\"", text)
      topic = FILENAME; sub(/.*\//, "", topic)
      if (length(text) > 20 && length(text) < 200)
        printf "\"Request: a saying about %s.\nSaying:\",\"%s\"\n", topic, text
      text = "" }' "${files[@]}" >"$folder/sayings.csv"
  mv "$folder/train.partial" "$folder/train.txt"
}
