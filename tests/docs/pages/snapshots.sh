cc -nostdlib -static -Wl,-e,halt -o kernel "$root/tests/samples/echo.s"
start_vmm old
api old PUT /boot-source -d '{"kernel_image_path": "kernel"}'
api old PUT /actions -d '{"action_type": "InstanceStart"}'
run '/snapshot/create'
api new.sock GET / '' | grep '"state":"Running"'
