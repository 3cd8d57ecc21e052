# Fetches the one library that conda-forge lacks into .env/xgrammar. Part of ./run.
# shellcheck shell=bash disable=SC2154 # ./run sets root and env_dir.

# Its makers publish their source release on the Python package index. pip finds it there, or at the
# mirror that the user's configuration names, and checks the hash before it unpacks anything.
xgrammar_version=0.2.9
xgrammar_sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90

xgrammar_is_current() { grep -qsx "$xgrammar_sha256" "$env_dir/xgrammar/.stamp"; }

fetch_xgrammar() {
  local scratch=$env_dir/xgrammar.part name=xgrammar-$xgrammar_version
  if xgrammar_is_current; then return; fi
  say "fetching the source of XGrammar $xgrammar_version into .env/xgrammar; this happens once"
  rm -rf "$scratch" "$env_dir/xgrammar"
  mkdir "$scratch"
  cd "$scratch" || exit
  echo "xgrammar==$xgrammar_version --hash=sha256:$xgrammar_sha256" >requirements.txt
  "$env_dir/sources/bin/python" -m pip download --quiet --no-deps --no-binary xgrammar \
    --no-build-isolation --requirement requirements.txt ||
    fail "cannot fetch XGrammar; check the network and pip's configuration, and try again"
  # With the release's own dates, Ninja would keep the objects of an earlier version.
  "$env_dir/build/bin/cmake" -E tar xf "$name.tar.gz" --touch
  echo "$xgrammar_sha256" >"$name/.stamp"
  mv "$name" "$env_dir/xgrammar"
  rm -rf "$scratch"
}

need_xgrammar() {
  if xgrammar_is_current; then return; fi
  need_environment build sources
  locked "$env_dir/.lock" fetch_xgrammar
}
