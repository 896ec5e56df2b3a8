# What every Nomad agent of the local cluster has. It looks for nothing outside the cluster.

disable_update_check = true

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

vault {
  enabled = false
}

client {
  options = {
    # Not consul or vault, nor env_aws, env_azure, env_digitalocean or env_gce, which ask a cloud.
    "fingerprint.allowlist" = "arch,cpu,host,memory,network,nomad,signal,storage"
    "driver.allowlist"      = "raw_exec"
  }

  # Virtual machines often hide their clock rate, and the cluster shares the host's memory anyway.
  cpu_disable_dmidecode = true
  cpu_total_compute     = 4000
  memory_total_mb       = 32768

  # A nearly full disk would have the logs of ended nodes removed at once.
  gc_disk_usage_threshold = 100
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
