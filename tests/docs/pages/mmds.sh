ip tuntap add tap0 mode tap
start_vmm api
run 'api PUT /mmds'

unavailable ip 'a guest'
unavailable curl 'a guest'
run 'ip route add'
