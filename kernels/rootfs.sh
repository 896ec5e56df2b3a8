# Builds initramfs.cpio and rootfs.ext4 in out/. They hold the same files.
# rootfs.verity is the latter's dm-verity tree, and rootfs.roothash the hash at its top.
busybox=$1 init=$2 vsock=$3 derived_key=$4

mkdir -p root/bin root/dev root/mnt root/proc root/sbin root/sys root/tmp
for applet in $("$busybox" --list); do
    ln -s busybox "root/bin/$applet"
done
rm -f root/bin/busybox
install "$busybox" root/bin/busybox
install "$init" root/init
ln -s ../init root/sbin/init
cc -Os -Wall -Werror -static -s -o root/bin/vsock "$vsock"

(cd root && find . | "$busybox" cpio -o -H newc -R 0:0) >out/initramfs.cpio
PATH=$PATH:/usr/sbin
mke2fs -q -t ext4 -b 4096 -d root out/rootfs.ext4 16M >/dev/null
veritysetup format --salt - --root-hash-file out/rootfs.roothash out/rootfs.ext4 out/rootfs.verity \
    >/dev/null

# Few guests need it, so it is not among their files.
cc -Os -Wall -Werror -static -s -o out/derived-key "$derived_key"
