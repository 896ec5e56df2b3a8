#!/bin/sh
# Stores a sample of each format, as the release on the PATH writes it, in a new directory here.
# The keys are for the simulator, and protect nothing.
#
#     tests/samples/make.sh NAME REGISTRY
set -eu
samples=$(cd "$(dirname "$0")" && pwd) broker=127.0.0.1:4150
. "$samples/common.sh"
mkdir "$samples/$1"
cd "$(mktemp -d)"

cc -nostdlib -static -s -Wl,-z,noseparate-code -o echo "$samples/echo.s"
hushfire zygote build --executable echo --output echo.zygote >/dev/null
hushfire key new provider.key --simulate >provider.key.public
hushfire broker key broker.key --simulate >broker.key.public
echo "{\"version\": 1, \"key_path\": \"broker.key\", \"providers\": [\"$(cat provider.key.public)\"]}" >broker.json
start_broker "$broker"
provide deploy listed --registry "$2" >listed.hash

start_node 127.0.0.1:4151
provide deploy kept >kept.hash
hushfire invoke "$(cat kept.hash)" --input '"proven"' --receipt receipt --simulate >/dev/null
hushfire verify-receipt receipt --simulate >receipt.json
hushfire store put "$samples/echo.s" >stored.name

hushfire image monitor.bzImage
boot sealed
seal sealed
api sealed PUT /monitor/zygotes --data-binary @requests/zygote.json
api sealed PUT /monitor/deployments --data-binary @requests/deployment.bin
api sealed PUT /monitor/functions --data-binary @requests/function.bin
api sealed POST /monitor/calls --data-binary @requests/call.bin -o /dev/null
api sealed PUT /snapshot/create -d '{"snapshot_path": "sealed.state", "mem_file_path": "sealed.memory"}'

cc -nostdlib -static -s -Wl,-z,noseparate-code,-e,halt -o kernel "$samples/echo.s"
start_vmm plain
api plain PUT /machine-config -d '{"vcpu_count": 1, "mem_size_mib": 16}'
api plain PUT /boot-source -d '{"kernel_image_path": "kernel"}'
api plain PUT /actions -d '{"action_type": "InstanceStart"}'
api plain PATCH /vm -d '{"state": "Paused"}'
api plain PUT /snapshot/create -d '{"snapshot_path": "plain.state", "mem_file_path": "plain.memory"}'

cp -r --parents echo* ./*.key* ./*.hash broker.json deployments receipt* stored.name ./*.state \
    sealed.memory node/deployments node/store "$samples/$1"
