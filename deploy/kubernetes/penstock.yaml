apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: penstock
          image: penstock
          args:
            - serve
            - /etc/penstock/rules.yaml
            - --listen=:4290
            - --api=:4291
            - --spoe=:4292
            - --grpc=:4293
            - --threads=2
          envFrom:
            - secretRef: {name: penstock}  # has REDIS_URL and PENSTOCK_API_TOKEN
          ports:
            - {name: checks, containerPort: 4290}
            - {name: api, containerPort: 4291}
            - {name: spoe, containerPort: 4292}
            - {name: grpc, containerPort: 4293}
          # Both succeed while Redis is away, since a pod can still decide by itself.
          readinessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: api}
            initialDelaySeconds: 10
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # until the proxies have dropped this pod; needs Kubernetes 1.30
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rules, mountPath: /etc/penstock, readOnly: true}
            - {name: state, mountPath: /var/lib/penstock}  # what Redis has yet to be told
      volumes:
        - name: state
          emptyDir: {}
        - name: rules
          configMap: {name: penstock}
---
apiVersion: v1
kind: Service
metadata:
  name: penstock
spec:
  ports:
    - {name: checks, port: 4290, appProtocol: http}
    - {name: api, port: 4291, appProtocol: http}
    - {name: spoe, port: 4292, appProtocol: tcp}
    - {name: grpc, port: 4293, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: penstock}
