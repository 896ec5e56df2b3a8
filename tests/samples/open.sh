#!/bin/sh
# Has the release on the PATH use each sample in the working directory, which is a copy.
#
#     open.sh BROKER_ADDRESS NODE_ADDRESS
set -eux
samples=$(cd "$(dirname "$0")" && pwd) broker=$1
. "$samples/common.sh"

test "$(hushfire key show provider.key)" = "$(cat provider.key.public)"
test "$(hushfire broker key broker.key --simulate)" = "$(cat broker.key.public)"
test "$(hushfire run echo --zygote echo.zygote --input 1 --simulate)" = 1

measurement=$(grep -oE '[0-9a-f]{96}' receipt.json)
hushfire verify-receipt receipt --simulate --measurement "$measurement" \
    --deployment "$(cat kept.hash)" --input '"proven"' | grep -F '"succeeded"'

start_broker "$broker"
hushfire withdraw "$(cat listed.hash)" --key provider.key --broker "http://$broker"

# A node reads what it has kept, and a new deployment takes the place of that one.
start_node "$2"
hushfire store get "$(cat stored.name)" | cmp - "$samples/echo.s"
provide deploy kept --persistent false 2>&1 | grep -F "withdrew $(cat kept.hash)"

# The snapshot opens once the current deployment lists this release.
hushfire image monitor.bzImage
boot attested
seal attested
start_vmm restored
api restored PUT /snapshot/load -d '{"snapshot_path": "sealed.state", "resume_vm": true,
    "mem_backend": {"backend_type": "File", "backend_path": "sealed.memory"}}'
seal restored
api restored POST /monitor/calls --data-binary @requests/call.bin -o reply.bin
test "$(hushfire open reply.bin --state state.secret --simulate)" = '"sealed"'
