# One node on each SEV-SNP host. docs/kubernetes.md says what the cluster needs first.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hushfire
  namespace: hushfire
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hushfire
  # The old pod serves until the new one is ready, so a release that gets no keys stops the update.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hushfire
    spec:
      nodeSelector:
        feature.node.kubernetes.io/cpu-security.sev.snp.enabled: "true"
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than the sleep and --drain together.
      terminationGracePeriodSeconds: 135
      containers:
        - name: node
          image: registry.example.com/hushfire:0.1.0
          args:
            - serve
            - --state=/var/lib/hushfire
            - --listen=0.0.0.0:4151
            - --no-jail
            # By default a call may wait for 60 seconds, and then run for 60.
            - --drain=120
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
            - name: http
              containerPort: 4151
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          lifecycle:
            # Calls keep coming until every proxy has heard that the pod is ending.
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests:
              cpu: "2"
            limits:
              # 4 GiB for each provider's VM, and 2 for requests and replies.
              memory: 6Gi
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
