#!/usr/bin/env bash
# Run the tests in RepairRL's image, with no network. The arguments go to pytest.
# The tests of the real tools run when SPECTRA_JAR or ILASP_BIN names a file. REPAIRRL_SHARED is the test data.
set -euo pipefail

if ! command -v docker > /dev/null; then
    echo "error: there is no docker on PATH. Install it from https://docs.docker.com/get-docker/." >&2
    exit 2
fi
root=$(cd "$(dirname "$0")/.." && pwd)
options=(--rm --init --network=none --shm-size=2g)

# share VARIABLE PATH TARGET: mount a file or folder, and point the variable at it.
share() {
    if [[ ! -e $2 ]]; then
        echo "error: $1 is '$2', which does not exist." >&2
        exit 2
    fi
    options+=(--volume "$(cd "$(dirname "$2")" && pwd)/$(basename "$2"):$3:ro")
    [[ $1 == - ]] || options+=(--env "$1=$3")
}

if [[ -n ${SPECTRA_JAR:-} ]]; then
    share SPECTRA_JAR "$SPECTRA_JAR" /spectra/spectra-cli.jar
    cudd="$(dirname "$SPECTRA_JAR")/libcudd.so"
    [[ ! -f $cudd ]] || share - "$cudd" /spectra/libcudd.so
fi
[[ -z ${ILASP_BIN:-} ]] || share ILASP_BIN "$ILASP_BIN" /ilasp/ILASP
shared=${REPAIRRL_SHARED:-$root/../shared}
[[ ! -d $shared ]] || share REPAIRRL_SHARED "$shared" /shared

docker build --file "$root/docker/Dockerfile" --target test --tag repairrl-test "$root"
exec docker run "${options[@]}" repairrl-test "$@"
