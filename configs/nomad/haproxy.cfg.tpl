global
    user nobody
    maxconn 4096
    stats socket unix@listeners.sock mode 600 expose-fd listeners
    # Nomad lists a node that is not ready too, and each new HAProxy believes it until its first check.
    max-spread-checks 1ms

defaults
    mode http
    timeout connect 2s
    timeout http-request 60s
    # A call may wait for one minute, and run for 15.
    timeout client 17m
    timeout server 17m
    # Clients show these to people.
    http-error status 502 content-type text/plain string "the node failed during the request"
    http-error status 503 content-type text/plain string "the balancer could not reach a node"
    http-error status 504 content-type text/plain string "the node did not answer"

frontend calls
    bind {{ env "NOMAD_ADDR_http" }}
    # Otherwise an old HAProxy would close connections on which a call may be on its way.
    option idle-close-on-response
    http-request deny if { path_sub metrics }
    default_backend nodes

frontend status
    bind 127.0.0.1:{{ env "NOMAD_PORT_status" }}
    stats enable
    stats uri /

backend nodes
    # A dead node has the fewest connections, so leastconn would send it every retry.
    balance roundrobin
    # A session lives in one monitor.
    cookie hushfire-node insert indirect nocache
    # Only the client knows what is safe to send again.
    retries 0

    option httpchk
    http-check send meth GET uri /readyz ver HTTP/1.1 hdr Host node
    timeout check 3s
    default-server check inter 1s fastinter 250ms downinter 250ms fall 2 rise 1
    default-server observe layer4 error-limit 1 on-error mark-down

    # With tcp-ut, which HAProxy 2.6 ignores in a default-server, these end the calls to a host that
    # has gone silent. `on-marked-down shutdown-sessions` would also end those that a draining node
    # is finishing, since that is not ready either.
    option srvtcpka
    srvtcpka-idle 1s
    srvtcpka-intvl 1s
{{ range nomadService "hushfire" }}
    server {{ .AllocID }} {{ .Address }}:{{ .Port }} cookie {{ .AllocID }} tcp-ut 3s
{{- end }}
