# Runs HAProxy, and replaces it whenever haproxy.cfg changes. The old one finishes its requests.
#
# Nomad could send a signal instead, but it fails a task that is still starting at that moment, and
# HAProxy misses a signal that comes during a reload.

pid=
trap 'kill $pid' EXIT
trap exit INT TERM
rm -f loaded.cfg
while sleep 0.2; do
    if ! cmp -s haproxy.cfg loaded.cfg; then
        cp haproxy.cfg loaded.cfg
        haproxy -D -f loaded.cfg -p pid ${pid:+-x listeners.sock -sf "$pid"}
        pid=$(cat pid)
    fi
    kill -0 "$pid"
done
