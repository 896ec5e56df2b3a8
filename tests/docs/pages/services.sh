# Debian's server is a link to this program.
[ -e /usr/bin/redis-server ] || {
    mkdir upper work
    mount -t overlay overlay -o lowerdir=/usr/bin,upperdir=upper,workdir=work /usr/bin
    ln -s redis-check-rdb /usr/bin/redis-server
}
start_node
run 'hushfire tunnel'
