# HAProxy 2.6 or later before the nodes of hushfire.nomad.hcl. It has to be on the hosts' PATH.

variable "node_pool" {
  type    = string
  default = "balancer"
}

job "balancer" {
  type      = "system"
  node_pool = var.node_pool

  group "balancer" {
    network {
      port "http" {
        static = 4151
      }
      port "status" {
        static = 4152
      }
    }

    task "haproxy" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-eu", "haproxy.sh"]
      }

      template {
        data        = file("haproxy.sh")
        destination = "haproxy.sh"
      }

      template {
        data        = file("haproxy.cfg.tpl")
        destination = "haproxy.cfg"
        change_mode = "noop"

        wait {
          min = "100ms"
          max = "500ms"
        }
      }

      resources {
        cpu    = 500
        memory = 512
      }
    }
  }
}
