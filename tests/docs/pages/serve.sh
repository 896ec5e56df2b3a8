mount -t tmpfs tmpfs /var/lib
skipped 'the node for an SEV-SNP host is simulated too'
hushfire() {
    known=$(listeners)
    command hushfire "$@" $([[ $* == *--simulate* ]] || echo --simulate) &
    await_listener
    curl http://127.0.0.1:4151/readyz
    kill $! && wait $!
}
run 'hushfire serve'
