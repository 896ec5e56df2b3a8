run 'firecracker --api-sock'
[ -s evidence ]
