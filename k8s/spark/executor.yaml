# Spark's template for executors. It fills in the name, the image and the resources.
apiVersion: v1
kind: Pod
metadata:
  labels: {shardflight/client: "true"}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {shardflight/server: data}
    # One on each machine before a second on any.
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {spark-role: executor}
  containers:
    - name: executor
      securityContext:
        runAsNonRoot: true
        runAsUser: 185
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
