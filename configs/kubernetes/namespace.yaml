apiVersion: v1
kind: Namespace
metadata:
  name: hushfire
  labels:
    pod-security.kubernetes.io/enforce: restricted
