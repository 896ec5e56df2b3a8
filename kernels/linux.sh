# Builds vmlinux and bzImages in out/, from an archive of Linux's source and a configuration.
archive=$1 fragment=$2

# A third of the source is one graphics driver's headers.
tar --extract --file "$archive" --strip-components 1 --exclude drivers/gpu/drm/amd/include

export KBUILD_BUILD_USER=hushfire KBUILD_BUILD_HOST=hushfire KBUILD_BUILD_TIMESTAMP=@0
make --silent tinyconfig >/dev/null
scripts/kconfig/merge_config.sh -m .config "$fragment" >/dev/null
make --silent olddefconfig

# Kconfig drops an option whose dependencies are not met, and says nothing.
if grep '^CONFIG_.*=[^n]' "$fragment" | grep -vxFf .config >&2; then
    echo "Linux's configuration did not take the options above" >&2
    exit 1
fi

make --silent --jobs "$(nproc)" bzImage
cp arch/x86/boot/bzImage out/
strip -o out/vmlinux vmlinux

# The benchmarks compare LZ4 with these.
for format in gzip zstd; do
    scripts/config --disable KERNEL_LZ4 --disable KERNEL_GZIP --enable "KERNEL_$format"
    make --silent olddefconfig
    make --silent --jobs "$(nproc)" bzImage
    cp arch/x86/boot/bzImage "out/bzImage.$format"
done
