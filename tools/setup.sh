# shellcheck shell=bash
# Set-up shared by demo, test and lint, which source it from the repository's root.

# install_packages GROUP...: installs whichever of those groups' packages in packages.txt are missing.
install_packages() {
  local group names name missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu: install the equivalents of tools/packages.txt yourself." >&2
    return 0
  fi
  while read -r group names; do
    [[ " $* " == *" $group "* ]] || continue
    for name in $names; do
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
    done
  done <tools/packages.txt
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Makes build/venv, and brings it up to date when requirements-dev.txt has changed.
make_venv() {
  local python=/usr/bin/python3
  [[ -x $python ]] || python=python3
  cmp -s requirements-dev.txt build/venv/requirements-dev.txt && return 0
  echo "Installing requirements-dev.txt into build/venv" >&2
  "$python" -m venv build/venv
  build/venv/bin/pip install --quiet -r requirements-dev.txt
  cp requirements-dev.txt build/venv/
}

# Lets build/venv import the package in build/python, and run the programs in build/bin.
link_package() {
  local site
  for site in build/venv/lib/python3*/site-packages; do echo ../../../../python >"$site/patchfeed.pth"; done
  ln -sf ../../bin/patchfeed ../../bin/patchfeedd build/venv/bin/
}

# build PRESET [TARGET...]
build() {
  local preset=$1 targets=()
  shift
  (($# == 0)) || targets=(--target "$@")
  cmake --preset "$preset" "${configure_options[@]}" >/dev/null
  cmake --build --preset "$preset" "${targets[@]}"
}
configure_options=()
