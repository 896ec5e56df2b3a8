# As many nodes as the load needs, down to none. It needs none of Knative's feature flags.
# docs/kubernetes.md says what the cluster needs first.
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  # Knative makes a core Service of this name, and service.yaml has taken `hushfire`.
  name: hushfire-elastic
  namespace: hushfire
  labels:
    networking.knative.dev/visibility: cluster-local
spec:
  template:
    metadata:
      annotations:
        # A pod for as many calls as it has vCPUs.
        autoscaling.knative.dev/target: "2"
        # A new pod attests and pulls everything again, so do not end one at the first lull.
        autoscaling.knative.dev/scale-down-delay: 5m
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Also the pod's grace period. Knative holds SIGTERM back until its proxy has drained.
      timeoutSeconds: 300
      containers:
        - name: node
          image: registry.example.com/hushfire:0.1.0
          args:
            - serve
            - --state=/var/lib/hushfire
            - --listen=0.0.0.0:4151
            - --no-jail
            - --vcpus=2
          env:
            - name: HUSHFIRE_FOLLOW
              valueFrom:
                configMapKeyRef: { name: hushfire, key: follow }
            - name: HUSHFIRE_REGISTRY
              valueFrom:
                configMapKeyRef: { name: hushfire, key: registry }
            - name: HUSHFIRE_OPERATOR_KEY
              value: /etc/hushfire/operator.key
          ports:
            - containerPort: 4151
          livenessProbe:
            httpGet: { path: /healthz, port: 4151 }
            timeoutSeconds: 5
          # Without a period, Knative asks many times a second while the pod starts.
          readinessProbe:
            httpGet: { path: /readyz, port: 4151 }
          resources:
            requests:
              cpu: "2"
            limits:
              # 4 GiB for each provider's VM, and 2 for requests and replies.
              memory: 6Gi
              # These also choose the host: Knative forbids a node selector by default.
              devic.es/kvm: 1
              devic.es/sev: 1
          securityContext:
            # The runtime gives the devices to this user and group. The image's own do not count.
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: state, mountPath: /var/lib/hushfire }
            - { name: operator, mountPath: /etc/hushfire, readOnly: true }
      volumes:
        # Only a cache of what the registry and the broker have.
        - name: state
          emptyDir: {}
        - name: operator
          secret: { secretName: hushfire }
