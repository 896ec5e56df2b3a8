#!/busybox sh
# The lab's first process. If it fails the kernel panics, which ends the emulator.
set -eu

/busybox mkdir -p /proc /sys /dev /host
/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in irqbypass kvm kvm-amd tun; do
    insmod "/$module.ko"
done
ip link set lo up

# The command sees the host's files, and this machine's devices and processes.
mount -t virtiofs host /host
mkdir /dev/pts /dev/shm /dev/tmp
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/tmp
mount -o bind /host/dev/shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -o rbind /dev /host/dev
mount -o bind /sys /host/sys

# The ports are numbered in machine.rs, and appear in that order. relay.rs reads the reports.
until [ -e /dev/vport1p4 ]; do
    usleep 10000
done
exec 3</dev/vport1p1 4>/dev/vport1p2 5>/dev/vport1p3 6<>/dev/vport1p4
# Its nudges only have to arrive. The subshell keeps their reader from `wait`.
(cat <&6 >/dev/null &)
echo ready >&6

# A port can be opened only once, so the command gets pipes: then /dev/stdout works too.
mkfifo /stdout /stderr
tee /proc/self/fd/7 </stdout 7>&1 >&4 | wc -c >/stdout.length &
tee /proc/self/fd/7 </stderr 7>&1 >&5 | wc -c >/stderr.length &

# In a PID namespace, whatever the command leaves running ends with it.
{ cat <&3 & } | {
    status=0
    unshare --pid --fork sh /job 3<&- 4>/stdout 5>/stderr 6>&- || status=$?
    echo "$status" >/status
}
wait
sync
echo "exit $(cat /status) $(cat /stdout.length) $(cat /stderr.length)" >&6

# Output may still be on its way. The host ends the machine once all of it has arrived.
sleep inf
