# What make.sh and open.sh share. The broker is at $broker.
. "$samples/../../examples/host.sh"

start_node() {
    start hushfire serve --state node --simulate --no-jail --listen "$1"
    until curl -s -o /dev/null "http://$1"; do kill -0 $!; sleep 0.1; done
    export HUSHFIRE_NODE="http://$1" HUSHFIRE_TOKEN_FILE=node/token
}

# `deploy` or `seal`, of the function under a name.
provide() {
    verb=$1 name=$2
    shift 2
    hushfire "$verb" echo --zygote echo.zygote --name "$name" --key provider.key --simulate \
        --broker "http://$broker" --broker-key "$(hushfire broker key broker.key --simulate)" "$@"
}

# Makes a deployment that allows snapshots the current one, and seals a call for a VMM.
seal() {
    api "$1" GET /monitor/attestation -o evidence.bin
    provide seal saved --allow snapshot --evidence evidence.bin --input '"sealed"' \
        --requests requests --state state.secret
}
