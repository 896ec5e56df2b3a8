run 'cargo xtask cluster'
program=${XDG_CACHE_HOME:-$HOME/.cache}/hushfire/cluster/nomad
nomad() { "$program" job run -output "${@:3}" && skipped '`nomad job run` only evaluates its job'; }
[ -e "$program" ] || unavailable nomad micromamba
run 'nomad job run'
