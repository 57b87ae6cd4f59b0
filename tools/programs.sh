#!/usr/bin/env bash
# Installs those of the named programs that are missing, and asks before it uses sudo.
# Without bwrap or venv it fails. The others serve only tests, which skip without them.
set -euo pipefail
PATH=$PWD/.venv/bin:$PATH:/usr/sbin

have() { type "$@" >/dev/null 2>&1; }

# Packages by their Debian names; Bubblewrap has the same one elsewhere.
install() {
  local line
  if have apt-get; then
    line="apt-get -qq update && DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 apt-get -qq install -y --no-install-recommends $*"
  elif have dnf; then
    line="dnf install -y $*"
  elif have pacman; then
    line="pacman -S --needed --noconfirm $*"
  else
    echo "Missing: $*. Install that with your system's package manager." >&2
    return 1
  fi
  if [ "$(id -u)" = 0 ]; then
    sh -c "$line" >/dev/null
  elif [ -t 0 ] && read -rp "Missing: $*. Run 'sudo $line'? [y/N] " answer && [[ $answer = [yY]* ]]; then
    sudo sh -c "$line"
  else
    echo "Missing: $*. Have an administrator run: $line" >&2
    return 1
  fi
}

from_conda_forge() { # PACKAGE PROGRAM
  local conda
  for conda in micromamba mamba conda; do
    if have "$conda"; then
      "$conda" create -qy -p "$PWD/.venv/$1" --override-channels -c conda-forge "$1" >/dev/null &&
        ln -sf "../$1/bin/$2" ".venv/bin/$2"
      return
    fi
  done
  echo "Missing: $2. It is in conda-forge's package $1; put it on PATH." >&2
  return 1
}

for program; do
  case $program in
    venv) "$PYTHON" -c 'import ensurepip' 2>/dev/null || install python3-venv ;;
    bwrap) have bwrap || install bubblewrap ;;
    chromium) have chromium || install chromium || true ;;
    minio) have minio || from_conda_forge minio-server minio || true ;;
    slurm) # the tests' own cluster starts only as root
      [ "$(id -u)" != 0 ] || have slurmctld slurmd slurmdbd sbatch munged mariadbd mariadb-install-db ss ||
        install slurmctld slurmd slurm-client slurmdbd munge mariadb-server-core mariadb-client-core iproute2 || true ;;
  esac
done
