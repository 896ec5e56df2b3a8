# The guest's part: gets the drive's key from the broker, and reads the drive.
set -o pipefail
hushfire-agent get disk --broker vsock:4150 --broker-key "$(cat /broker.pub)" |
    DM_DISABLE_UDEV=1 cryptsetup open --disable-locks --disable-keyring \
        --header /disk.header --key-file - /dev/vda data
mount -t ext4 -o ro /dev/mapper/data /mnt

# The console is the host's. A real guest would keep this to itself.
cat /mnt/message
