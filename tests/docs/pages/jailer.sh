mount -t tmpfs tmpfs /srv
hushfire image monitor.bzImage
jailer() { command jailer "$@" && until [ -n "$(listeners)" ]; do sleep 0.05; done; }
run 'sudo jailer'
printed 'sudo jailer' '"state":"Running"'
