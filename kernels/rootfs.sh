# Builds initramfs.cpio and rootfs.ext4 in out/. They hold the same files.
busybox=$1 init=$2 vsock=$3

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
PATH=$PATH:/usr/sbin mke2fs -q -t ext4 -d root out/rootfs.ext4 16M >/dev/null
