# The way to the pods of daemonset.yaml.
apiVersion: v1
kind: Service
metadata:
  name: hushfire
  namespace: hushfire
spec:
  selector:
    app.kubernetes.io/name: hushfire
  ports:
    - name: http
      port: 4151
      targetPort: http
  # A session lives in one node's monitor. Calls without one can go to any node.
  sessionAffinity: ClientIP
