# shellcheck shell=bash disable=SC1091
# Helpers for the scripts in this directory that fetch programs from Debian and conda-forge.

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
script() { printf '#!/bin/sh\n%s\n' "$2" >"$1.new" && chmod +x "$1.new" && mv "$1.new" "$1"; }

is_debian_12() { [[ -r /etc/os-release && $(. /etc/os-release && echo "$ID ${VERSION_ID:-}") == "debian 12" ]]; }

apt_install() { # PACKAGE...: installs those that are missing, and starts no service.
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *' installed' ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    die "these Debian packages are needed: ${missing[*]}. Install them, or run this as root on Debian."
  fi
  say "installing ${missing[*]}"
  apt-get update -qq
  ( # A policy-rc.d that exits 101 keeps the packages from starting their services.
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
      trap 'rm -f /usr/sbin/policy-rc.d' EXIT
      script /usr/sbin/policy-rc.d 'exit 101'
    fi
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
      -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
  )
}

debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format '$(REPO_URI)' \
    "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | sed -n 1p | grep . ||
    die "apt's configuration names no Debian mirror"
}

# DIR SUITE ARG...: runs apt-get in DIR against any Debian release, as if nothing were installed.
# The machine's own package lists are left alone.
apt_from() (
  dir=$1 suite=$2
  mirror=$(debian_mirror) || exit
  mkdir -p "$dir"/{lists,archives}/partial && cd "$dir" && touch status
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$dir/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$dir/lists" -o "Dir::State::status=$dir/status" -o "Dir::Cache=$dir"
    -o APT::Sandbox::User=root -o Acquire::Languages=none -o Acquire::Retries=3)
  "${apt[@]}" update && "${apt[@]}" "${@:3}"
)

unpack_program() { # SUITE PACKAGE PROGRAM DIR: takes one program from a Debian package without installing it.
  rm -rf "$4/apt"
  apt_from "$4/apt" "$1" download "$2"
  dpkg-deb --fsys-tarfile "$4"/apt/*.deb | tar -x -C "$4" --strip-components=3 "./usr/bin/$3"
  rm -rf "$4/apt"
}

# Installing the package could register binfmt handlers for the whole machine.
unpack_emulator() { unpack_program bookworm qemu-user-static qemu-x86_64-static "$1"; }

conda_install() { # PREFIX PACKAGE...: from conda-forge, always for x86_64.
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$1" --platform linux-64 --override-channels -c conda-forge "${@:2}"
  else
    apt_install python3-venv ca-certificates
    /usr/bin/python3 -m venv --clear "$1.rattler"
    "$1.rattler/bin/pip" install -q py-rattler==0.30.0
    "$1.rattler/bin/python" "$(dirname "${BASH_SOURCE[0]}")/conda_install.py" "$@"
    rm -rf "$1.rattler"
  fi
}
