apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: opensearch-cluster-master
spec:
  serviceName: opensearch-cluster-master-headless
  selector:
    matchLabels: {app: opensearch}
  template:
    metadata:
      labels: {app: opensearch}
    spec:
      containers:
        - name: opensearch
          image: opensearchproject/opensearch:2.19.1
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: opensearch-cluster-master, mountPath: /usr/share/opensearch/data}
  volumeClaimTemplates:
    - metadata: {name: opensearch-cluster-master}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
