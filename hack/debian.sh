# shellcheck shell=bash disable=SC1091
# Helpers for the scripts in this directory that fetch programs from Debian.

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
