# `hushfire serve` on the hosts of a node pool. It is a service job, since Nomad 1.11 stops rolling a
# system job once that has been reverted.

variable "nodes" {
  description = "How many hosts run a node"
  type        = number
  default     = 3
}

variable "programs" {
  description = "The directory on each host with hushfire, firecracker and jailer. Change it to upgrade"
  type        = string
}

variable "follow" {
  description = "The providers to serve, each as PUBLIC_KEY=BROKER_URL"
  type        = list(string)
}

variable "registry" {
  description = "The repository that they push to, as a URL"
  type        = string
}

variable "operator_key" {
  description = "The file on each host with the operator's key"
  type        = string
  default     = "/etc/hushfire/operator.key"
}

variable "simulate" {
  description = "Simulate SEV-SNP, which protects nothing"
  type        = bool
  default     = false
}

variable "options" {
  description = "More arguments for hushfire serve"
  type        = list(string)
  default     = []
}

variable "node_pool" {
  type    = string
  default = "hushfire"
}

variable "memory_mib" {
  description = "The limit for the node and all its VMs together"
  type        = number
  default     = 16384
}

variable "shutdown_delay" {
  description = "How long balancers get to forget a node, before it is told to drain"
  type        = string
  default     = "10s"
}

variable "drain_seconds" {
  description = "How long calls then get to finish. Above 25, raise the clients' max_kill_timeout"
  type        = number
  default     = 25
}

variable "min_healthy_time" {
  description = "How long an upgraded node has to stay ready, before the next one's turn"
  type        = string
  default     = "30s"
}

variable "healthy_deadline" {
  description = "How long it gets for that, with its downloads, before the upgrade is reverted"
  type        = string
  default     = "5m"
}

job "hushfire" {
  node_pool = var.node_pool

  update {
    max_parallel      = 1
    min_healthy_time  = var.min_healthy_time
    healthy_deadline  = var.healthy_deadline
    progress_deadline = "0s" # The first node that misses its deadline fails the upgrade.
    auto_revert       = true
  }

  group "node" {
    count          = var.nodes
    shutdown_delay = var.shutdown_delay

    constraint {
      distinct_hosts = true
    }

    network {
      port "http" {
        static = 4151
      }
    }

    # There may be no spare host to move to, so it never gives up on this one.
    restart {
      mode     = "delay"
      delay    = "1s"
      attempts = 5
      interval = "1m"
    }

    service {
      name     = "hushfire"
      provider = "nomad"
      port     = "http"

      # It restarts nothing: what keeps a node unready is mostly the broker or the registry.
      check {
        name     = "ready"
        type     = "http"
        path     = "/readyz"
        interval = "1s"
        timeout  = "5s"
      }
    }

    task "serve" {
      # The jailer needs root and the host's devices, and confines each VM itself.
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "${var.drain_seconds + 5}s"

      config {
        command = "${var.programs}/hushfire"
        args = concat(
          ["serve", "--state", "${NOMAD_TASK_DIR}/state", "--listen", "${NOMAD_ADDR_http}"],
          ["--drain", format("%d", var.drain_seconds)],
          var.simulate ? ["--simulate"] : [],
          var.options,
        )
      }

      env {
        HUSHFIRE_FOLLOW       = join(",", var.follow)
        HUSHFIRE_REGISTRY     = var.registry
        HUSHFIRE_OPERATOR_KEY = var.operator_key
      }

      resources {
        cpu    = 1000
        memory = var.memory_mib
      }
    }
  }
}
