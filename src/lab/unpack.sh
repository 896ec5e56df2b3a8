# Moves what the lab needs from the packages in this directory to parts/.

for package in *.deb; do
    dpkg-deb --extract "$package" tree
done
find tree -type f -name 'vmlinuz*' -exec mv {} parts/vmlinuz \;
find tree -type f -path '*/bin/busybox' -exec mv {} parts/busybox \;
test -f parts/vmlinuz

# The tests boot this kernel as a confidential guest too.
as_snp_guest='configfs tsm crypto_null gf128mul ghash-generic gcm sev-guest virtio_mmio virtio_blk'

# Decompressing once here is much faster than at each emulated boot.
for module in irqbypass kvm kvm-amd tun $as_snp_guest; do
    parts/busybox xzcat "$(find tree -name "$module.ko.xz")" >"parts/$module.ko"
done
