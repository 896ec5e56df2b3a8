"""A real Nomad cluster on one machine, with SEV-SNP simulated. It needs root and /dev/kvm.

`tools` downloads the programs, `hosts` makes the network, `nomad` starts the agents and the jobs,
and `running` puts them together. With this package's parent on `PYTHONPATH`:

    with running.start(programs, tools) as cluster:
        deployment = cluster.deploy(Path("f.py"))
        ...  # This thread, and all that it starts, can reach `BALANCER` and each `node.url`.
"""
