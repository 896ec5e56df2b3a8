run 'configs/linux-snp.json'
run 'ROOT_HASH'
printed 'ROOT_HASH' '/ ext4 ro'
