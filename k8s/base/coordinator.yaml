apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardflight
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {shardflight/server: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardflight, shardflight/server: coordinator}
    spec:
      automountServiceAccountToken: false
      # The Service's own variables would begin with SHARDFLIGHT_, as the flags' do.
      enableServiceLinks: false
      # The hook, the drain, and time to close.
      terminationGracePeriodSeconds: 330
      securityContext: {fsGroup: 1000}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {shardflight/server: coordinator}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {shardflight/server: coordinator}
      containers:
        - name: shardflight
          image: shardflight:0.1.0
          # Tickets must lead to this very pod, by a name that a wildcard certificate covers.
          command:
            - bash
            - -c
            - exec shardflight-server serve --advertise "grpc+tls://${POD_IP//./-}.${POD_NAMESPACE}.pod:8815"
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: SHARDFLIGHT_CLUSTER, value: "https://opensearch-cluster-master.$(POD_NAMESPACE).svc:9200"}
            - {name: SHARDFLIGHT_CLUSTER_USER, value: shardflight}
            - {name: SHARDFLIGHT_CLUSTER_PASSWORD_FILE, value: /etc/shardflight/secrets/password}
            - {name: SHARDFLIGHT_CLUSTER_CA, value: /etc/shardflight/secrets/cluster-ca.crt}
            - {name: SHARDFLIGHT_SECRET_FILE, value: /etc/shardflight/secrets/secret}
            - {name: SHARDFLIGHT_AUTH, value: "true"}
            - {name: SHARDFLIGHT_TLS_CERT, value: /etc/shardflight/tls/tls.crt}
            - {name: SHARDFLIGHT_TLS_KEY, value: /etc/shardflight/tls/tls.key}
            - {name: SHARDFLIGHT_PEER_CA, value: /etc/shardflight/tls/ca.crt}
            - {name: SHARDFLIGHT_LISTEN, value: "grpc+tls://0.0.0.0:8815"}
            - {name: SHARDFLIGHT_ADMIN, value: "0.0.0.0:9815"}
            - {name: SHARDFLIGHT_STATE_DIR, value: /var/lib/shardflight}
            - {name: SHARDFLIGHT_DRAIN_TIMEOUT, value: "300"}
            # The default would be the machine's cores.
            - name: SHARDFLIGHT_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - {name: SHARDFLIGHT_SQL_MEMORY, value: "2048"}
          ports:
            - {name: flight, containerPort: 8815}
            - {name: flight-admin, containerPort: 9815}
          startupProbe:
            httpGet: {path: /readyz, port: flight-admin}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: flight-admin}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: flight-admin}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # New calls still arrive until every machine has heard that the pod has left the Service.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            # The disk is for SQL that spills, by default up to 10 GiB.
            requests: {cpu: 500m, memory: 4Gi, ephemeral-storage: 11Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/shardflight}
            - {name: tmp, mountPath: /tmp}
            - {name: secrets, mountPath: /etc/shardflight/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/shardflight/tls, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: secrets, secret: {secretName: shardflight}}
        - {name: tls, secret: {secretName: shardflight-tls}}
---
apiVersion: v1
kind: Service
metadata:
  name: shardflight
spec:
  selector: {shardflight/server: coordinator}
  trafficDistribution: PreferClose
  ports:
    - {name: flight, port: 8815, targetPort: flight}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardflight
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {shardflight/server: coordinator}
