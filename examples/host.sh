# What a host does with VMMs, for scripts to source. Each VMM goes by the name of its socket, and
# all that is started ends with the script.
started=''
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

# Runs the broker of broker.json at an address, and gives the VMMs a way to it.
start_broker() {
    start hushfire broker serve broker.json --simulate --listen "$1"
    until curl -s -o /dev/null "http://$1"; do kill -0 $!; sleep 0.1; done
    start socat UNIX-LISTEN:broker.sock,fork "TCP:$1"
}
