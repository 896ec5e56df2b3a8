#!/bin/sh
# A sealed snapshot, a live migration and a secure log over the REST API, with SEV-SNP simulated.
#
#     PATH="$PWD/target/release:$PATH" examples/maintenance.sh job 127.0.0.1:4150
#
# Every file stays in the new directory that the first argument names. The second is the broker's.
set -eu
mkdir "$1"
cd "$1"
address=$2 started=''
trap 'kill $started; wait 2>/dev/null' EXIT
trap 'exit 130' INT TERM

start() {
    "$@" >>processes.log 2>&1 &
    started="$started $!"
}

api() {
    vmm=$1 method=$2 route=$3
    shift 3
    curl -sS --fail-with-body --unix-socket "$vmm.sock" -X "$method" "http://localhost$route" "$@"
}

start_vmm() {
    start firecracker --api-sock "$1.sock"
    until [ -S "$1.sock" ]; do kill -0 $!; sleep 0.1; done
    api "$1" PATCH /monitor/maintenance -d '{"brokers": ["broker.sock"]}'
}

boot() {
    start_vmm "$1"
    api "$1" PUT /machine-config -d '{"vcpu_count": 1, "mem_size_mib": 1024}'
    api "$1" PUT /boot-source -d '{"kernel_image_path": "monitor.bzImage"}'
    api "$1" PUT /sev-config -d '{"snp": true, "simulate": true}'
    api "$1" PUT /actions -d '{"action_type": "InstanceStart"}'
}

# The user attests a VM. With the same key and options, the deployment stays the same.
seal() {
    api "$1" GET /monitor/attestation -o evidence.bin
    hushfire seal function.py --input "\"$2\"" --simulate --evidence evidence.bin \
        --requests requests --state state.secret --key provider.key \
        --allow reclaim,log,snapshot,migration --broker "http://$address" --broker-key "$broker_key"
}

call() {
    api "$1" POST /monitor/calls --data-binary @requests/call.bin -o reply.bin
    hushfire open reply.bin --state state.secret --simulate
}

# The provider has a function, and runs a broker.
cat >function.py <<'EOF'
import os
loaded = os.urandom(8).hex()
def handler(name):
    print("called with", name)
    return {"loaded": loaded}
EOF
provider=$(hushfire key new provider.key --simulate)
broker_key=$(hushfire broker key broker.key --simulate)
echo "{\"version\": 1, \"key_path\": \"broker.key\", \"providers\": [\"$provider\"]}" >broker.json
start hushfire broker serve broker.json --simulate --listen "$address"
until curl -s -o /dev/null "http://$address"; do kill -0 $!; sleep 0.1; done

# The host gives its VMMs a way to that broker, and runs the function once.
start socat UNIX-LISTEN:broker.sock,fork "TCP:$address"
hushfire image monitor.bzImage
boot first
seal first Ada
api first PUT /monitor/zygotes --data-binary @requests/zygote.json
api first PUT /monitor/deployments --data-binary @requests/deployment.bin
api first PUT /monitor/functions --data-binary @requests/function.bin
call first

# A second VM starts from a snapshot, and so gives the same result.
api first PUT /snapshot/create -d '{"snapshot_path": "state", "mem_file_path": "memory"}'
start_vmm second
api second PUT /snapshot/load -d '{"snapshot_path": "state", "resume_vm": true,
    "mem_backend": {"backend_type": "File", "backend_path": "memory"}}'
seal second Edsger
call second

# It migrates to a third.
boot third
api third PUT /monitor/migration/receive -d '{"path": "migration.sock"}' -o /dev/null &
until [ -S migration.sock ]; do kill -0 $!; sleep 0.1; done
api second PUT /monitor/migration/send -d '{"path": "migration.sock"}' -w '\n'
seal third Grace
call third

api third POST /monitor/maintenance/reclaim -w '\n'
api third POST /monitor/maintenance/log -o log.bin
hushfire log log.bin --key provider.key --simulate
