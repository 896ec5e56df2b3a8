challenge=$RANDOM
start_node
hushfire invoke "$(deploy examples/hello.py --allow log)" --simulate

hushfire image monitor.bzImage
sed 's/"vcpu_count": 1/"vcpu_count": 4/' configs/monitor-simulated.json >vm.json
firecracker --api-sock api.sock --config-file vm.json &
await_listener
provide api --memory 512 --vcpus 4 --allow reclaim,log

run '/monitor/workers'
run '/monitor/maintenance/reclaim'
run 'hushfire log'
