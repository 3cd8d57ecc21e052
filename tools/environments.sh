# Makes the conda environments in .env. Part of ./run.
# shellcheck shell=bash disable=SC2154 # ./run sets root.

user_cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/nybble
env_dir=$(readlink -m "$root/.env")

# Compilers and scripts from conda break under a path with spaces. In such a checkout, .env is a
# link into the user's cache.
if [[ $env_dir == *[[:space:]]* ]]; then
  env_dir=$user_cache/env-$(cksum <<<"$root" | cut -d' ' -f1)
fi

declare -A environment_files=(
  [applications]=tests/applications-environment.yml
  [arm]=tools/arm-environment.yml
  [browser]=tests/browser-environment.yml
  [build]=environment.yml
  [cuda12]=kernels/cuda/environment-12.yml
  [cuda13]=kernels/cuda/environment-13.yml
  [deploy-test]=tests/deploy-environment.yml
  [fuzz]=tests/fuzz/environment.yml
  [lint]=tools/environment.yml
  [old-clients]=tests/old-clients-environment.yml
  [package]=deploy/environment.yml
  [sources]=tools/sources-environment.yml
  [test]=tests/environment.yml
)

# locked FILE COMMAND...: runs COMMAND in a subshell, away from the caller's input and output.
locked() (
  exec 9>>"$1" </dev/null >&2
  if ! flock --nonblock 9; then
    say "waiting for another ./run"
    flock 9
  fi
  "${@:2}" 9>&-
)

# The release's program is bin/micromamba of conda-forge's package, which gives these checksums.
fetch_micromamba() {
  local release=2.9.0-0 platform sha256 url target=$env_dir/micromamba
  case $(uname -sm) in
    'Linux x86_64')
      platform=linux-64 sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
      ;;
    'Linux aarch64')
      platform=linux-aarch64 sha256=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7
      ;;
    *) fail "Nybble runs on Linux for x86-64 and 64-bit Arm, and this is $(uname -sm)" ;;
  esac
  url=https://github.com/mamba-org/micromamba-releases/releases/download/$release/micromamba-$platform
  say "found no micromamba, mamba or conda; fetching $url"
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 3 --output "$target.part" "$url"
  else
    wget --quiet --output-document "$target.part" "$url"
  fi || fail "cannot fetch micromamba with curl or wget; install it, mamba or conda, and try again"
  if [[ $(sha256sum <"$target.part") != "$sha256 "* ]]; then
    rm "$target.part"
    fail "the checksum of $url is wrong; install micromamba, mamba or conda, and try again"
  fi
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

# Prints the path of the first installer there is. The variables find those that a shell's start-up
# file defines as functions.
find_installer() {
  local name
  for name in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}" "$env_dir/micromamba"; do
    if [[ -n $name ]] && command -v "$name"; then return; fi
  done
  return 1
}

# An environment is good for one list of packages at one path: it cannot be moved.
environment_stamp() {
  echo "$env_dir"
  grep -v '^ *#' "$root/${environment_files[$1]}"
}

# The stamp is written last, so an interrupted creation has none.
environment_is_current() {
  [[ -f $env_dir/$1/.stamp && $(<"$env_dir/$1/.stamp") == "$(environment_stamp "$1")" ]]
}

create_environment() {
  local name=$1 file=${environment_files[$1]} installer quiet=(--quiet)
  if environment_is_current "$name"; then return; fi
  find_installer >/dev/null || fetch_micromamba
  installer=$(find_installer)
  if [[ -t 2 ]]; then quiet=(); fi
  say "installing the packages of $file into .env/$name with ${installer##*/}; this happens once"
  rm -rf "${env_dir:?}/$name"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$installer" env create "${quiet[@]}" --prefix "$env_dir/$name" --file "$root/$file" ||
    fail "cannot install the packages of $file; check the network and the disk, and try again"
  environment_stamp "$name" >"$env_dir/$name/.stamp"
}

# need_environment NAME...
need_environment() {
  local name
  if [[ ! -d $root/.env || ! -d $env_dir ]]; then
    mkdir -p "$env_dir"
    [[ -d $root/.env ]] || ln -sfn "$env_dir" "$root/.env"
  fi
  for name; do
    environment_is_current "$name" || locked "$env_dir/.lock" create_environment "$name"
  done
}
