# Three processes that read a Kafka topic, and keep their state on S3. docs/install.md says what to fill in.
apiVersion: v1
kind: Service
metadata:
  name: tidewheel-peers
spec:
  clusterIP: None
  # No process is ready before all have found each other.
  publishNotReadyAddresses: true
  selector: { app: tidewheel }
  ports: [{ name: peers, port: 7000 }]
---
apiVersion: v1
kind: Service
metadata:
  name: tidewheel
spec:
  selector: { app: tidewheel }
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidewheel
spec:
  serviceName: tidewheel-peers
  replicas: 3
  podManagementPolicy: Parallel
  # Peers must be of one version, so a change needs all pods deleted at once.
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: { app: tidewheel }
  template:
    metadata:
      labels: { app: tidewheel }
    spec:
      # Otherwise Kubernetes would set variables whose names start with TIDEWHEEL_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: tidewheel
          image: tidewheel:0.1.0
          args:
            - serve
            - --kafka=kafka:9092
            - --topic=views
            - --state=s3://BUCKET/tidewheel
            - --peers=tidewheel-0.tidewheel-peers:7000,tidewheel-1.tidewheel-peers:7000,tidewheel-2.tidewheel-peers:7000
            - --secret-file=/secrets/peers
            - --token-file=/secrets/token
            - --listen=0.0.0.0:8080
            - --metrics-listen=0.0.0.0:9090
            # Narrow it to the network of your ingress pods.
            - --trusted-proxy=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7
            - --scratch=/data
            - --workers=2
            - --memory=2GB
          env:
            - name: TIDEWHEEL_PROCESS
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" }
          envFrom: [{ secretRef: { name: tidewheel-s3, optional: true } }]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9090 }
            - { name: peers, containerPort: 7000 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 12
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: scratch, mountPath: /data }
      volumes:
        - { name: secrets, secret: { secretName: tidewheel, defaultMode: 0440 } }
        - { name: scratch, emptyDir: {} }
