# shellcheck shell=bash
# Set-up shared by the scripts beside it, which source it from the repository's root.

# Whether the environment of environment.yml is active. It has what install_packages would fetch.
in_conda_environment() {
  [[ -n ${CONDA_PREFIX:-} && ${CXX:-} == "$CONDA_PREFIX"/* && -x $CONDA_PREFIX/bin/grpc_cpp_plugin ]]
}

# install_packages GROUP...: installs whichever of those groups' packages in packages.txt are missing.
install_packages() {
  local group names name missing=() sudo=()
  local conda="conda env create --file environment.yml && conda activate patchfeed"
  in_conda_environment && return 0
  if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu. Unless you have the equivalents of tools/packages.txt, first run: $conda" >&2
    return 0
  fi
  while read -r group names; do
    [[ " $* " == *" $group "* ]] || continue
    for name in $names; do
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
    done
  done <tools/packages.txt
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "Missing: ${missing[*]}"$'\n'"Have root install them, or first run: $conda" >&2
    return 1
  fi
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

conda_program() {
  local name
  for name in micromamba mamba conda; do type -P $name && return 0; done
  [[ -x ${MAMBA_EXE:-${CONDA_EXE:-}} ]] && echo "${MAMBA_EXE:-$CONDA_EXE}" && return 0
  echo "This needs micromamba, mamba or conda; docs/install.md says where to get one." >&2
  return 1
}

# conda_prefix FOLDER FILE.yml | PACKAGE...: makes that environment from conda-forge, unless it is there already.
conda_prefix() {
  local prefix=$1 conda wanted
  shift
  if [[ $1 == *.yml ]]; then wanted=$(<"$1"); else wanted=$*; fi
  [[ -e $prefix/made-from && $(<"$prefix/made-from") == "$wanted" ]] && return 0
  conda=$(conda_program)
  echo "Installing from conda-forge: $*" >&2
  rm -rf "$prefix"
  if [[ $1 == *.yml ]]; then
    "$conda" env create --quiet --yes --prefix "$prefix" --file "$1" >&2
  else
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
  fi
  echo "$wanted" >"$prefix/made-from"
}

# Makes build/venv, and brings it up to date when requirements-dev.txt has changed.
make_venv() {
  local python=/usr/bin/python3
  if in_conda_environment || [[ ! -x $python ]]; then python=python3; fi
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
  # CMake would go on with the compiler and libraries that it found first, and mix them with the others.
  local toolchain=system
  if in_conda_environment; then toolchain=$CONDA_PREFIX; fi
  if [[ -e build/toolchain && $(<build/toolchain) != "$toolchain" ]]; then
    echo "build/ was made with the libraries of $(<build/toolchain), not of $toolchain; remove it first." >&2
    return 1
  fi
  mkdir -p build && echo "$toolchain" >build/toolchain
  cmake --preset "$preset" "${configure_options[@]}" >/dev/null
  cmake --build --preset "$preset" "${targets[@]}"
}
configure_options=()
