#!/bin/sh
# Builds the guest's kernel and root file system in the cache directory $1, from the archive of
# Linux's source $2, and links them into out/. `cargo xtask kernel` installs the tools and runs it.
set -eu
here=$(cd "$(dirname "$0")" && pwd) cache=$1 archive=$2
mkdir -p "$cache" "$here/out"

# Usage: cached NAME INPUT...
# Runs NAME.sh on the inputs, in an empty directory, unless it has run on the same contents before.
cached() {
    name=$1
    shift
    key=$(sha256sum "$here/$name.sh" "$@" | cut -c -64 | sha256sum | cut -c -16)
    result=$cache/$name-$key scratch=$cache/$name.partial
    [ -d "$result" ] || (
        flock 9
        [ -d "$result" ] && exit
        echo "    Building $result" >&2
        rm -rf "$scratch"
        mkdir -p "$scratch/out"
        cd "$scratch"
        sh -eu "$here/$name.sh" "$@"
        mv out "$result"
        rm -rf "$scratch"
    ) 9>"$cache/$name.lock"
    ln -sf "$result"/* "$here/out"
}

cached rootfs "$(command -v busybox)" "$here/init" "$here/vsock.c" "$here/derived-key.c"
cached linux "$archive" "$here/linux.config"
