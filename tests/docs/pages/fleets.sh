servers=${XDG_CACHE_HOME:-$HOME/.cache}/hushfire/cluster/debian/usr/bin
if [ -d "$servers" ]; then
    echo '{version: 0.1, http: {addr: "127.0.0.1:5000"}, storage: {inmemory: {}}}' >registry.yaml
    "$servers/docker-registry" serve registry.yaml 2>/dev/null &
    await_listener
else
    parse_only 'the registry that comes with Nomad'
    await_listener() { :; }
fi
run 'hushfire broker serve'
