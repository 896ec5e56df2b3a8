# lab
mount -t tmpfs tmpfs /var/lib
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
KEY=$(hushfire key new provider.key --simulate)
skipped 'its node and its deployment are simulated'
hushfire() {
    if [ "$1" = serve ]; then
        command hushfire "$@" --simulate &
        await_listener
        cp /var/lib/hushfire/token .
    else
        command hushfire "$@" --simulate
    fi
}
cp examples/hello.py f.py
run 'hushfire serve'
