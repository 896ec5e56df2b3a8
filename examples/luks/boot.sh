#!/bin/sh
# The host's part: boots the guest, and relays its vsock port 4150 to the broker.
#
#     examples/luks/boot.sh DIRECTORY/host BROKER_IP:PORT
set -eu
cd "$1"
socat UNIX-LISTEN:vsock_4150,fork "TCP:$2" &
relay=$!
trap 'kill $relay && wait $relay || true; rm -f vsock vsock_4150' EXIT
trap 'exit 130' INT TERM
firecracker --no-api --config-file vm.json
