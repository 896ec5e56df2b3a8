#!/bin/sh
# A sealed snapshot, a live migration and a secure log over the REST API, with SEV-SNP simulated.
#
#     PATH="$PWD/target/release:$PATH" examples/maintenance.sh job 127.0.0.1:4150
#
# Every file stays in the new directory that the first argument names. The second is the broker's.
set -eu
. "$(dirname "$0")/host.sh"
mkdir "$1"
cd "$1"
address=$2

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
start_broker "$address"

# The host runs the function once.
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
