run 'hushfire run'

hushfire image monitor.bzImage
firecracker --api-sock vm.sock --config-file configs/monitor-simulated.json &
await_listener
api vm GET /monitor/attestation -o evidence.bin
hushfire() { command hushfire "$@" && if [ "$1" = seal ]; then this_block='' deliver vm; fi; }
run 'hushfire seal'
printed 'hushfire seal' 'Hello, Ada!'

cp monitor.bzImage bzImage
echo 'any file' >initrd
sed 's/"snp": true/&, "kernel_hash_path": "kernel.sha256"/' configs/monitor.json >vm.json
run 'hushfire hash'
run 'hushfire measure'
