#!/bin/bash
# host.sh install|serve|stop, written by `trtbake deploy`. Each is safe to run again.
# shellcheck disable=SC2154 # The settings file assigns them.
set -euo pipefail
# shellcheck source=/dev/null
source "$(dirname "$0")/settings"

has() { command -v "$1" >/dev/null; }
fetch() { curl --fail --silent --show-error --max-time 60 "$@"; }
field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]], end="")' "$1"; }

# fail STATUS REASON FIX
fail() {
  printf 'error: %s\n  %s\n' "$2" "$3" >&2
  exit "$1"
}

retry() {
  local pause
  for pause in 2 10 30 60 120; do
    "$@" && return
    echo "$1 failed; trying again in $pause s" >&2
    sleep "$pause"
  done
  "$@"
}

# At first boot, unattended upgrades often hold apt's lock.
apt_get() { DEBIAN_FRONTEND=noninteractive retry apt-get -q -y -o DPkg::Lock::Timeout=600 "$@"; }
add_packages() { apt_get update && apt_get install "$@"; }

add_nvidia_repository() {
  local site=https://nvidia.github.io/libnvidia-container key=/usr/share/keyrings/nvidia-container-toolkit.asc list
  apt_get update
  # A second entry for one repository, under another key file, would break apt.
  [[ $(apt-cache policy nvidia-container-toolkit) =~ Candidate:\ [0-9] ]] && return
  retry fetch --location --output "$key" "$site/gpgkey"
  chmod 644 "$key"
  list=$(retry fetch --location "$site/stable/deb/nvidia-container-toolkit.list")
  echo "${list//deb https:/deb [signed-by=$key] https:}" >/etc/apt/sources.list.d/nvidia-container-toolkit.list
}

set_up() {
  has apt-get || fail 1 "this host has no apt" "Start it from an Ubuntu or Debian image."
  has curl || add_packages curl ca-certificates
  has docker || add_packages docker.io
  [[ $login != aws ]] || has docker-credential-ecr-login || add_packages amazon-ecr-credential-helper
  # Docker from a snap has no unit of this name, and runs already.
  docker info >/dev/null 2>&1 || systemctl enable --now docker
  if ((gpus)); then
    if ! has nvidia-ctk; then
      add_nvidia_repository
      add_packages nvidia-container-toolkit
    fi
    if [[ $(docker info --format '{{json .Runtimes}}') != *nvidia* ]]; then
      nvidia-ctk runtime configure --runtime=docker
      systemctl restart docker
    fi
  fi
  systemctl daemon-reload
  systemctl enable "trtbake-$name"
  systemctl start --no-block "trtbake-$name"
  echo "Follow the start with: journalctl -fu trtbake-$name"
}

check_gpus() {
  local rows waited=0 fitting=0 found_capability found_mib
  # Some clouds install the driver while the host boots.
  until rows=$(nvidia-smi --query-gpu=compute_cap,memory.total,name --format=csv,noheader,nounits 2>&1); do
    ((waited < driver_wait_seconds)) ||
      fail 1 "NVIDIA's driver does not answer: $rows" "Start the host from an image that has the driver."
    ((waited)) || echo "Waiting for NVIDIA's driver" >&2
    sleep 5
    waited=$((waited + 5))
  done
  while IFS=', ' read -r found_capability found_mib _; do
    [[ $found_capability == "$capability" ]] || continue
    # A GPU that shares the host's memory gives no figure.
    if [[ ! $found_mib =~ ^[0-9]+$ ]] || ((found_mib >= least_gpu_mib)); then fitting=$((fitting + 1)); fi
  done <<<"$rows"
  ((fitting >= gpus)) || fail "$unfit_host" \
    "the image needs $gpus x $gpu_name (capability $capability), but this host has: ${rows//$'\n'/; }" \
    "Choose an instance type with that GPU, or build the image for this one."
}

# need_room FOLDER BYTES
need_room() {
  local free
  free=$(df --block-size=1 --output=avail "$1" | tail -n 1)
  ((free >= $2)) || fail "$unfit_host" \
    "$1 has $((free / 10 ** 9)) GB free, and the image needs $(($2 / 10 ** 9 + 1)) GB there" \
    "Give the host a larger disk, and run: systemctl start trtbake-$name"
}

check_disk() {
  local data images root=$'\nroot = .([^\n]+).\n'
  data=$(docker info --format '{{.DockerRootDir}}')
  # The containerd store keeps images in containerd's root, and only volumes in Docker's. A snap has its own containerd.
  if [[ $data != /var/snap/* && $(docker info --format '{{.DriverStatus}}') == *io.containerd.snapshotter* ]]; then
    images=/var/lib/containerd
    [[ $(containerd config dump 2>/dev/null) =~ $root ]] && images=${BASH_REMATCH[1]}
  fi
  [[ -d ${images:-} ]] || images=$data
  if [[ $(df --output=source "$images") == "$(df --output=source "$data")" ]]; then
    need_room "$images" "$disk_bytes"
  else
    need_room "$images" $((disk_bytes - join_bytes))
    need_room "$data" "$join_bytes"
  fi
}

# Secrets go through pipes, since anyone can read a process's arguments.
log_in_as() { docker login --username "$1" --password-stdin "$registry" >/dev/null; }

log_in() {
  local line token
  case $login in
    file)
      line=$(cat "$login_file") || return
      [[ $line == *:* ]] || { echo "$login_file must hold USER:TOKEN" >&2 && return 1; }
      printf %s "${line#*:}" | log_in_as "${line%%:*}"
      ;;
    aws) printf '{"credHelpers": {"%s": "ecr-login"}}' "$registry" >"$DOCKER_CONFIG/config.json" ;;
    gcp)
      fetch --noproxy '*' --header 'Metadata-Flavor: Google' \
        http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token |
        field access_token | log_in_as oauth2accesstoken
      ;;
    azure)
      token=$(fetch --noproxy '*' --header 'Metadata: true' --get --data api-version=2018-02-01 \
        --data-urlencode resource=https://management.azure.com/ \
        http://169.254.169.254/metadata/identity/oauth2/token | field access_token) || return
      printf %s "$token" |
        fetch --data "grant_type=access_token&service=$registry" --data-urlencode access_token@- \
          "https://$registry/oauth2/exchange" | field refresh_token | log_in_as 00000000-0000-0000-0000-000000000000
      ;;
  esac
}

# Each try logs in anew, as a token can expire during a long pull. The login is never on disk.
pull() (
  if [[ $login != none ]]; then
    DOCKER_CONFIG=$(mktemp -d -p "$RUNTIME_DIRECTORY") || exit
    export DOCKER_CONFIG
    trap 'rm -rf "$DOCKER_CONFIG"' EXIT
    log_in || echo "warning: the login to $registry ($login) failed, so only a public image can be pulled" >&2
  fi
  docker pull "$image"
)

hand_over_key() {
  if [[ ! -s $key_file ]]; then
    mkdir -p "$(dirname "$key_file")"
    (umask 077 && python3 -c 'import secrets; print(secrets.token_urlsafe(32))' >"$key_file")
    echo "A new API key is in $key_file" >&2
  fi
  # The container's user gets a copy, so that the file can stay root's alone.
  install -m 400 -o "${user%:*}" "$key_file" "$RUNTIME_DIRECTORY/api-key"
  run_flags+=("--mount=type=bind,source=$RUNTIME_DIRECTORY/api-key,target=$key_target,readonly")
}

serve() {
  : "${RUNTIME_DIRECTORY:?start it with: systemctl start trtbake-$name}"
  ((gpus == 0)) || check_gpus
  if ! docker image inspect "$image" >/dev/null 2>&1; then
    check_disk
    retry pull || fail 1 "can't pull $image" "Check the network, and that this host may read from $registry."
  fi
  [[ -z $key_file ]] || hand_over_key
  # What a power cut left behind would hold the name.
  docker ps --all --quiet --filter "label=dev.trtbake.unit=$name" | while read -r left; do
    docker rm --force --volumes "$left"
  done
  exec docker run --rm "--label=dev.trtbake.unit=$name" "${run_flags[@]}" "$image"
}

stop() {
  docker ps --quiet --filter "label=dev.trtbake.unit=$name" | while read -r running; do docker stop "$running"; done
}

case ${1:-} in
  install) set_up ;;
  serve) serve ;;
  stop) stop ;;
  *) fail 2 "unknown step" "Use: $0 install|serve|stop" ;;
esac
