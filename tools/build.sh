# Configures and builds $build_dir with the tools in .env/build. Part of ./run.
# shellcheck shell=bash disable=SC2154 # ./run and choose_nvcc set the variables.

# The heaviest files, those with gRPC or SIMD kernels, need about this much to compile.
bytes_per_job=$((1200 << 20))

# Prints the number of jobs that each limit on this process allows, one to a line.
job_limits() {
  local group limit period used
  env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
  echo $(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024 / bytes_per_job))

  # cgroup v2, in which every ancestor's limit applies.
  group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
  while [[ $group == /sys/fs/cgroup* ]]; do
    if [[ -r $group/memory.max ]] && limit=$(<"$group/memory.max") && [[ $limit != max ]]; then
      used=$(awk '$1 == "anon" { print $2 }' "$group/memory.stat")
      echo $(((limit - used) / bytes_per_job))
    fi
    if [[ -r $group/cpu.max ]] && read -r limit period <"$group/cpu.max" && [[ $limit != max ]]; then
      echo $(((limit + period - 1) / period))
    fi
    group=${group%/*}
  done
  if [[ -r /sys/fs/cgroup/memory/memory.limit_in_bytes ]]; then # cgroup v1
    echo $(($(</sys/fs/cgroup/memory/memory.limit_in_bytes) / bytes_per_job))
  fi
}

job_count() {
  local jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_limits | sort -n | sed -n 1p)}
  echo $((jobs > 1 ? jobs : 1))
}

# A build folder is good for one checkout and one installation of the environment.
build_stamp() { echo "$root $sanitizer $nvcc $(date -r "$env_dir/build/.stamp" +%s.%N)"; }

run_cmake() {
  if ! cmake -S "$root" -B "$build_dir" -DNYBBLE_CUDA_TEST_TARGETS="$test_targets" "$@" \
    >"$build_dir/configure.log" 2>&1; then
    cat "$build_dir/configure.log"
    fail "CMake failed"
  fi
  echo "$test_targets" >"$build_dir/.test-targets"
}

configure() {
  local tools=$env_dir/build cuda=()
  if [[ -f $build_dir/.stamp && $(<"$build_dir/.stamp") == "$(build_stamp)" ]]; then
    grep -qsx "$test_targets" "$build_dir/.test-targets" || run_cmake
    return
  fi
  say "configuring ${build_dir#"$root"/}, ${nvcc:+with }${nvcc:-without CUDA}"
  if [[ -n $nvcc ]]; then cuda=(-DNYBBLE_CUDA=ON "-DCMAKE_CUDA_COMPILER=$nvcc"); fi
  run_cmake --fresh -G Ninja -DCMAKE_PREFIX_PATH="$tools" -DCMAKE_C_COMPILER="$tools/bin/gcc" \
    -DCMAKE_CXX_COMPILER="$tools/bin/g++" -DNYBBLE_SANITIZER="$sanitizer" "${cuda[@]}"
  # The headers of a new package can be older than the objects, which Ninja would then keep.
  ninja -C "$build_dir" -t clean >/dev/null
  build_stamp >"$build_dir/.stamp"
}

build_targets() {
  local jobs compiler=("$env_dir"/build/conda-meta/gxx_impl*.json)
  export PATH=$env_dir/build/bin:$PATH
  # With these, ccache finds its objects after the environment has been made again.
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK=string:${compiler[0]##*/}
  # And with these, it works beside precompiled headers, and never preprocesses.
  export CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1
  configure
  cd "$build_dir" || exit
  if [[ $(ninja -n "$@" 2>&1) == *'no work to do'* ]]; then return; fi
  jobs=$(job_count)
  say "building $* ($jobs at a time)"
  ninja -j "$jobs" "$@" || fail "the build failed"
}

# build TARGET...: says nothing if they are up to date.
build() {
  need_environment build
  need_xgrammar
  mkdir -p "$build_dir"
  choose_nvcc
  locked "$build_dir/.lock" build_targets "$@"
}
