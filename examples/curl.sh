#!/bin/sh
# What `hushfire run` does, step by step over the REST API, with SEV-SNP simulated.
#
#     PATH="$PWD/target/release:$PATH" examples/curl.sh examples/hello.py '{"name":"Ada"}' job
#
# Every file stays in the new directory that the last argument names.
set -eu
function=$(realpath "$1") input=$2
mkdir "$3"
cd "$3"

api() {
    method=$1 route=$2
    shift 2
    curl -sS --fail-with-body --unix-socket api.sock -X "$method" "http://localhost$route" "$@"
}

# The host starts a confidential VM with the monitor in it.
hushfire image monitor.bzImage
firecracker --api-sock api.sock >firecracker.log &
vmm=$!
trap 'kill $vmm && wait $vmm 2>/dev/null || true; rm -f api.sock' EXIT
trap 'exit 130' INT TERM
until [ -S api.sock ]; do kill -0 $vmm; sleep 0.1; done
api PUT /machine-config -d '{"vcpu_count": 1, "mem_size_mib": 512}'
api PUT /boot-source -d '{"kernel_image_path": "monitor.bzImage"}'
api PUT /sev-config -d '{"snp": true, "simulate": true}'
api PUT /actions -d '{"action_type": "InstanceStart"}'
api GET /monitor/attestation -o evidence.bin

# The user checks the evidence, and seals the function and its input.
hushfire seal "$function" --input "$input" --simulate --memory 512 \
    --evidence evidence.bin --requests requests --state state.secret

# The host passes on what it cannot read.
api PUT '/monitor/zygotes?timeout_ms=300000' --data-binary @requests/zygote.json
api PUT /monitor/deployments --data-binary @requests/deployment.bin
api PUT /monitor/functions --data-binary @requests/function.bin
api POST '/monitor/calls?timeout_ms=300000' --data-binary @requests/call.bin -o reply.bin

# The user opens the reply and checks its receipt.
hushfire open reply.bin --state state.secret --simulate
