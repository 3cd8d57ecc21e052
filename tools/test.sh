# Builds everything and runs ctest. Part of ./run.
# shellcheck shell=bash disable=SC2154,SC2034 # ./run and its other parts share the variables.

# run_tests [--full] [--sanitize KINDS] [CTEST_ARGUMENT...]
run_tests() {
  local ctest_args=() targets=(all) full='' excluded_labels=''
  while (($#)); do
    case $1 in
      --full) full=1 ;;
      --sanitize=*) sanitizer=${1#*=} ;;
      --sanitize) sanitizer=${2:-?} && shift $(($# > 1)) ;;
      # Given this option twice, ctest would leave out only the tests that match both.
      -LE | --label-exclude) excluded_labels+="|${2:?$1 takes a label}" && shift ;;
      *) ctest_args+=("$1") ;;
    esac
    shift
  done
  case $sanitizer in
    '' | address | undefined | address,undefined) ;;
    # ThreadSanitizer cannot see into the prebuilt gRPC, and reports races in it that are not there.
    thread) excluded_labels+='|e2e' ;;
    *) fail "--sanitize takes address, undefined, address,undefined or thread" ;;
  esac
  # The prebuilt protobuf does not keep up the bounds that its headers mark on repeated fields.
  export ASAN_OPTIONS=detect_container_overflow=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
  build_dir+=${sanitizer:+-${sanitizer/,/-}}
  if [[ -n $sanitizer ]]; then NYBBLE_CUDA=off; fi # The emulator has its own checks.

  if [[ -n $full ]]; then
    needs_cuda=all-targets
    targets+=(full_test_programs)
    need_environment browser
    export PYTEST_ADDOPTS="--full ${PYTEST_ADDOPTS:-}"
  else
    needs_cuda=1
    excluded_labels+='|full'
  fi
  if [[ -n $excluded_labels ]]; then
    ctest_args=(--label-exclude "${excluded_labels#|}" "${ctest_args[@]}")
  fi

  need_environment test old-clients applications package deploy-test
  build "${targets[@]}"
  [[ -n ${NYBBLE_TEST_DATA:-} ]] ||
    say "NYBBLE_TEST_DATA is not set, so the comparisons on WikiText are skipped"
  PATH=$env_dir/test/bin:$PATH exec "$env_dir/build/bin/ctest" --test-dir "$build_dir" \
    --output-on-failure --no-tests=error --no-label-summary --parallel "$(job_count)" \
    "${ctest_args[@]}"
}
