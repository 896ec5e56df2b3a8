# Follows the script of one page, in a copy of the checkout's examples. commands.rs starts it, in
# namespaces that take all processes and mounts with them.
set -eEuo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
reader=$0 page=$1 root=$(cd "$(dirname "$0")/../.." && pwd)
PATH=$programs:$PATH:/usr/sbin

# A page has only a loopback, unless its script says `# online`. With `# lab` it runs there.
if [ -z "${is_confined-}" ] && ! grep -qx '# online' "$page"; then
    export is_confined=1
    if grep -qx '# lab' "$page"; then exec xtask lab -- bash "$reader" "$page"; fi
    exec unshare --net sh -c 'ip link set lo up && exec bash "$@"' - "$reader" "$page"
fi

# The lab shares no sockets with the host, so it needs a directory of its own.
if grep -qx '# lab' "$page"; then cd "$(mktemp -d)"; fi
cp -r "$root/examples" "$root/configs" .
ln -s "$root/kernels" .
mkdir target
ln -s "$programs" target/debug
ln -s "$programs" target/release
. examples/host.sh
trap - EXIT

# Prints the name, less its suffix, of the one block that has these words.
block() {
    local found
    found=$(grep -lF -- "$1" "$blocks"/*.typed)
    [ -f "$found" ] && echo "${found%.typed}"
}

# Runs a block, and checks that it prints what the page shows, but for long numbers.
run() {
    local this_block line
    this_block=$(block "$1")
    known=$(listeners)
    . "$this_block.typed" >"$this_block.output" 2>&1
    blur <"$this_block.shown" | while read -r line; do
        grep -qF -- "$line" <(blur <"$this_block.output") && continue
        echo "not printed: $line" >&2
        exit 1
    done
}

blur() { sed -E 's/[0-9]+\.[0-9]+/#/g; s/[0-9a-f]*[0-9][0-9a-f]+(…)?/#/g; s/ +/ /g'; }

# Checks that the commands with these words have printed those.
printed() { grep -qF -- "$2" "$(block "$1").output"; }

# Writes a block of code to a file.
save() { cp "$(block "$1").typed" "$2"; }

listeners() { ss --no-header --listening --tcp --unix --numeric | awk '{print $5}' | sort; }
known=''

await_listener() {
    until [ -n "$(comm -13 <(echo "$known") <(listeners))" ]; do kill -0 $!; sleep 0.05; done
    known=$(listeners)
}

skipped() { echo "$1" >>"$blocks/skipped"; }

# From now on, a program does nothing.
unavailable() { eval "$1() { skipped \"\\\`$1 \$1\\\` needs $2\"; }"; }

# From now on, `hushfire` only parses its arguments.
parse_only() {
    eval "hushfire() { command hushfire \"\$@\" --help; skipped \"\\\`hushfire \$1\\\` is only parsed: it needs $1\"; }"
}

sudo() { "$@"; }

# Within a block, it fails on an error's status too.
curl() { command curl ${this_block:+--fail} "$@"; }

# This test is one of Cargo's tasks, and comes after the builds.
cargo() {
    case $* in
    build* | 'xtask kernel') ;;
    'xtask lab '*) "$@" ;;
    run*) xtask lab -- "target/debug/$3" "${@:5}" ;;
    xtask*) "$@" --help && skipped "\`cargo $*\` is only parsed: it is a task of its own" ;;
    *) skipped "\`cargo $*\` is a task of its own" ;;
    esac
}

serve() {
    hushfire serve --state node --simulate --no-jail &
    await_listener
}

start_node() {
    serve
    hushfire key new provider.key --simulate
}

deploy() { hushfire deploy "$@" --key provider.key --token-file node/token --simulate; }

# Gives the VMM of this name a function, which it calls once.
provide() {
    local vmm=$1
    shift
    api "$vmm" GET /monitor/attestation -o evidence.bin
    hushfire seal examples/hello.py --simulate --evidence evidence.bin --requests requests \
        --state state.secret --key provider.key "$@"
    deliver "$vmm"
}

deliver() {
    api "$1" PUT /monitor/zygotes --data-binary @requests/zygote.json
    api "$1" PUT /monitor/deployments --data-binary @requests/deployment.bin
    api "$1" PUT /monitor/functions --data-binary @requests/function.bin
    api "$1" POST /monitor/calls --data-binary @requests/call.bin -o reply.bin
}

. "$page"
