# Runs every linter, even after one has failed. Part of ./run.
# shellcheck shell=bash disable=SC2154 # ./run sets root, build_dir, env_dir and user_cache.

# lint_with FILE_REGEX COMMAND...: runs COMMAND on those of $lint_files that match, if any do.
lint_with() {
  local file files=() name=${2##*/}
  for file in "${lint_files[@]}"; do
    if [[ $file =~ $1 && -f $file ]]; then files+=("$file"); fi
  done
  if ((${#files[@]} == 0)); then return; fi
  say "${name//_/-}"
  "${@:2}" "${files[@]}" || failed+=("${name//_/-}")
}

ruff_check() { ruff check --quiet "$@"; }
ruff_format() { ruff format --quiet --diff "$@"; }
buf_lint() { buf lint "${@/#/--path=}"; }
clang_tidy() {
  python tools/clang_tidy.py --build-dir "$build_dir" --jobs "$(job_count)" \
    --passed-dir "$user_cache/clang-tidy" "$@"
}

run_linters() {
  local lint_files protos failed=() paths=("$root")
  if (($#)); then mapfile -t paths < <(realpath -m -- "$@"); fi
  cd "$root" || exit
  mapfile -d '' lint_files < <(git ls-files -z --cached --others --exclude-standard "${paths[@]}")
  ((${#lint_files[@]})) || fail "git lists no files to lint in ${paths[*]}"

  # shellcheck disable=SC2034 # For choose_nvcc.
  needs_cuda=1
  need_environment lint tools/environment.yml
  mapfile -t protos < <(find proto -name '*.proto')
  build "${protos[@]/%.proto/.pb.h}" # clang-tidy reads the generated headers.

  PATH=$env_dir/lint/bin:$PATH
  lint_with '\.(h|cc|cuh?)$' clang-format --dry-run --Werror
  lint_with '\.py$' ruff_check
  lint_with '\.py$' ruff_format
  lint_with '^(tools|sdk|deploy|tests/bench|tests/gpu|tests/e2e/harness)/.*\.py$' mypy --no-error-summary
  lint_with '(\.sh|(^|/)run)$' shellcheck --external-sources --source-path=SCRIPTDIR
  lint_with '\.proto$' buf_lint
  lint_with '\.(cc|cu)$' clang_tidy
  ((${#failed[@]} == 0)) || fail "these found problems: ${failed[*]}"
  say "the linters found nothing"
}
