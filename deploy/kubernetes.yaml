# Three nodes. Name your own image below, and make the secret first:
#   kubectl create secret generic warren --from-literal=WARREN_CLUSTER_SECRET=... --from-literal=WARREN_DEFAULT_PASSWORD=...
apiVersion: v1
kind: Service
metadata: { name: warren }
spec:
  selector: { app: warren }
  ports: [{ name: amqp, port: 5672 }, { name: sqs, port: 9324 }, { name: http, port: 15672 }]
---
apiVersion: v1
kind: Service
metadata: { name: warren-peers }
spec:
  selector: { app: warren }
  clusterIP: None
  # No node is ready before they have found each other.
  publishNotReadyAddresses: true
  ports: [{ name: cluster, port: 7672 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: warren }
spec:
  selector: { matchLabels: { app: warren } }
  maxUnavailable: 1
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: warren }
spec:
  replicas: 3
  serviceName: warren-peers
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: warren } }
  template:
    metadata: { labels: { app: warren } }
    spec:
      # They would set variables that start with WARREN_.
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - { topologyKey: kubernetes.io/hostname, labelSelector: { matchLabels: { app: warren } } }
      containers:
        - name: warren
          image: warren
          envFrom: [{ secretRef: { name: warren } }]
          env:
            - { name: WARREN_DEFAULT_USER, value: admin }
            - { name: WARREN_CLUSTER_LISTEN, value: "0.0.0.0:7672" }
            - name: WARREN_PEERS
              value: warren-0=warren-0.warren-peers:7672,warren-1=warren-1.warren-peers:7672,warren-2=warren-2.warren-peers:7672
          readinessProbe:
            httpGet: { port: 15672, path: /api/health/checks/ready-to-serve-clients }
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 1Gi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: data, mountPath: /var/lib/warren }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 20Gi } } }
