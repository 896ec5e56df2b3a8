#!/bin/sh
# The owner's part: encrypts a drive, and makes a guest that only the broker can give the key to.
#
#     examples/luks/prepare.sh DIRECTORY [--simulate]
#
# It makes DIRECTORY/owner, which stays with the owner, and DIRECTORY/host, which holds no secret.
set -eu
PATH=$PATH:/usr/sbin:/sbin
here=$(cd "$(dirname "$0")" && pwd) simulate=${2-}
linux=$here/../../kernels/out
mkdir "$1"
cd "$1"
mkdir -m 700 owner
mkdir -p host files root/bin

head -c 32 /dev/urandom >owner/disk.key
echo "Only an attested guest can read this." >files/message
mke2fs -q -t ext4 -O ^has_journal -d files host/disk.img 1M >/dev/null
# The header goes into the measured initrd. On the drive, the host could change its cipher.
# The key is random, so stretching it would only slow the boot.
cryptsetup reencrypt --encrypt --batch-mode --disable-locks --force-offline-reencrypt \
    --header root/disk.header --luks2-keyslots-size 1M --key-file owner/disk.key \
    --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --resilience none host/disk.img >/dev/null

cryptsetup=$(command -v cryptsetup)
install "$cryptsetup" root/bin
ldd "$cryptsetup" | grep -o '/[^ ]*' | xargs cp --parents --target-directory root
install --strip "$(command -v hushfire-agent)" root/bin
install "$here/unlock.sh" root/script
hushfire broker key owner/broker.key $simulate >root/broker.pub
# Linux unpacks one archive after another.
(cat "$linux/initramfs.cpio" && cd root && find . | busybox cpio -o -H newc -R 0:0) >host/initrd
rm -r files root

cp "$linux/bzImage" host
cat >host/vm.json <<END
{
  "boot-source": {
    "kernel_image_path": "bzImage",
    "initrd_path": "initrd",
    "boot_args": "console=ttyS0 quiet reboot=k panic=-1 pci=off i8042.noaux i8042.dumbkbd swiotlb=2048"
  },
  "drives": [{"drive_id": "data", "path_on_host": "disk.img", "is_root_device": false}],
  "vsock": {"guest_cid": 3, "uds_path": "vsock"},
  "machine-config": {"vcpu_count": 1, "mem_size_mib": 128},
  "sev-config": {"snp": true, "simulate": $([ "$simulate" ] && echo true || echo false)}
}
END
digest=$(cd host && hushfire measure vm.json)
cat >owner/broker.json <<END
{
  "version": 1,
  "key_path": "broker.key",
  "secrets": [{"name": "disk", "path": "disk.key", "measurements": ["$digest"]}]
}
END
